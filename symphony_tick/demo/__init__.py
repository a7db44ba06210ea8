"""A scratch project and a scripted model, which the tests use too."""
