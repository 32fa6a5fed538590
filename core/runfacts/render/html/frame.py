"""What surrounds a page's content. Its policy lets the page run its own script, and load nothing."""

import base64
import hashlib
from importlib.resources import files

from runfacts import __version__
from runfacts.render.html.markup import Content, Markup, tag
from runfacts.render.html.pieces import button

# Runs before the content arrives, or the browser would lay out thousands of panels only to hide them.
_EARLY = Markup('document.documentElement.className = "scripted loading"')


def document(kind: str, heading: str, subtitle: str, verdict: str, *content: Content) -> bytes:
    """Return a whole page. `kind` is "report" or "store"; `verdict` goes into the browser's tab."""
    style, script = (
        Markup((files(__package__) / name).read_text(encoding="utf-8")) for name in ("page.css", "page.js")
    )
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (_EARLY, script))
    scripts = " ".join(f"'sha256-{digest}'" for digest in hashes)
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src {scripts}; img-src data:"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{heading}: {verdict} · runfacts"),
        tag("link", rel="icon", href="data:,"),
        tag("style", style),
        tag("script", _EARLY),
    )
    title = [
        tag("p", f"runfacts {kind}", class_="brand"),
        tag("h1", heading),
        tag("p", subtitle, class_="soft"),
    ]
    footer = f"What runfacts {__version__} found when it wrote this page. The page itself proves nothing."
    body = tag(
        "body",
        tag("a", "Skip to the graph", href="#viewport", class_="skip"),
        tag("header", tag("div", title), button("Light / dark", "theme"), class_="masthead"),
        tag("main", content),
        tag("footer", footer),
        tag("script", script),
        class_=kind,
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode()
