"""Jobs for CVAT and Label Studio, and the corrections that follow from what the labellers send back."""
