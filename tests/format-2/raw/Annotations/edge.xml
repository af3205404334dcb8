<annotation>
  <filename>edge.jpg</filename>
  <size><width>96</width><height>64</height></size>
  <object><name>fox</name><bndbox><xmin>48</xmin><ymin>16</ymin><xmax>97</xmax><ymax>32</ymax></bndbox></object>
</annotation>
