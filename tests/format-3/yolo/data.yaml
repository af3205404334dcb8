train: images/train
val: images/val
names:
  0: fox
  1: owl
