"""Split OpenDocument's content.xml into sheets and rows, without building an XML tree."""

import re
lazy from zipfile import ZipFile


def split_ods_sheets(archive: ZipFile) -> list[bytes]:
    return re.split(rb"<table:table[\s>]", archive.read("content.xml"))[1:]


def split_ods_rows(sheet_xml: bytes) -> list[bytes]:
    return re.split(rb"<table:table-row(?=[\s>/])", sheet_xml)[1:]


def read_ods_count(element_xml: bytes, attribute: bytes) -> int:
    """Return the value of a repeat or span attribute, or 1 if it is absent."""
    if attribute not in element_xml:
        return 1
    match = re.search(attribute + rb"""\s*=\s*["']([0-9]+)""", element_xml)
    return int(match[1]) if match else 1
