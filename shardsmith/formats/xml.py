"""Untrusted XML: no entity is expanded, and nothing is fetched."""

import re

import webencodings
from lxml import etree

Element = etree._Element

_DECLARES_ENCODING = re.compile(rb"<\?xml[^>]*\bencoding\b")


class UnreadableXmlError(Exception):
    """The file cannot be trusted to say what its author meant."""


def parse(content: bytes, encoding: str) -> Element:
    """The root element. `encoding` applies where the file has neither a byte order mark nor a declared one."""
    content = content.lstrip()
    if not content:
        raise UnreadableXmlError("the file is empty")
    imposed = encoding != "utf-8" and not _DECLARES_ENCODING.match(content)
    if imposed:
        content = webencodings.decode(content, encoding, "replace")[0].encode()
    # Recovery turns undeclared bytes into U+FFFD, which does no harm in a field that nobody reads.
    parser = etree.XMLParser(
        encoding="utf-8" if imposed else None,
        recover=True,
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root: Element | None = etree.fromstring(content, parser)
    except etree.XMLSyntaxError:
        root = None
    for error in parser.error_log.filter_from_errors():
        if error.type_name != "ERR_INVALID_ENCODING":
            raise UnreadableXmlError(f"not well-formed XML at line {error.line}: {error.message.strip()}")
    if root is None:
        raise UnreadableXmlError("the file holds no XML element")
    if (entity := next(root.iter(etree.Entity), None)) is not None:
        raise UnreadableXmlError(f"it uses the XML entity {entity.text}, and entities are never expanded")
    return root


def tag_of(element: Element) -> str:
    """The tag in lower case, less its namespace."""
    return str(element.tag).rpartition("}")[2].lower()


def children_of(element: Element | None) -> dict[str, Element]:
    """The first child of each tag."""
    return {} if element is None else {tag_of(child): child for child in reversed(element)}


def text_of(element: Element | None) -> str:
    """An element's trimmed text, which must have been decoded without loss."""
    if element is None or not element.text:
        return ""
    if "\ufffd" in element.text:
        raise UnreadableXmlError(
            f"<{tag_of(element)}> at line {element.sourceline} is not in the expected encoding; "
            "name the source's `encoding:` in a config, or correct the encoding that the file declares"
        )
    return element.text.strip()
