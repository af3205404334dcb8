"""Private. `report.html`. The build job gathers its figures and pictures, and the flow renders the page."""
