"""The local page: HTTP routes, request handlers, and in `page/` the scripts that display their responses."""
