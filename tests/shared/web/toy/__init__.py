"""A small application on the frame. A package, so that its templates can be found."""
