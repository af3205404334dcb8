<annotation>
  <filename>p0.jpg</filename>
  <size><width>96</width><height>64</height></size>
  <object><name>owl</name><pose>Left</pose><bndbox><xmin>8</xmin><ymin>12</ymin><xmax>40</xmax><ymax>36</ymax></bndbox></object>
</annotation>
