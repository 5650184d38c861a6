"""Generates and checks answers. It knows no feature and no wire format."""
