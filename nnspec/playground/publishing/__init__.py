"""`nnspec play --publish`: the live page as static files, which train in a visitor's browser.

`command` gathers a `lesson`, packs Python as a `bundle`, has Node `preview` the two together,
and writes the `site` into a `destination`. `page/` has what is added to the live page.
"""
