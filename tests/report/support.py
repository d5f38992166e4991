"""Reading a report's files as its pages do."""

import base64
import gzip
import json

# As an id, caption, voice or label. It sets `pwned` wherever it is taken for markup.
MARKUP = """<script>pwned=1</script>"'><img src=x onerror=pwned=1>&amp;#x ü"""


def read_data(report, name):
    packed = (report / f"report-files/data/{name}.js").read_text().split('"')[3]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def visit(page, path, fragment=""):
    page.goto(path.as_uri() + (f"#{fragment}" if fragment else ""))


def wait_until(page, expression):
    """Playwright's own wait needs `eval`, which the pages forbid."""
    for _ in range(500):
        if page.evaluate(expression):
            return
        page.wait_for_timeout(20)
    raise AssertionError(f"never true: {expression}")


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate("document.documentElement.scrollWidth <= 360")
