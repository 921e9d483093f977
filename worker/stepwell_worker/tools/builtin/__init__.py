"""The file tools that come with Stepwell."""
