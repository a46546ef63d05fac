"""Recognise what a source is, and open it as a `Sheet`."""

import codecs
import io
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from textcnn.data.detection import formats
from textcnn.data.detection.dialects import find_dialect
from textcnn.data.names import listing
from textcnn.data.options import Request
from textcnn.data.readers.delimited import read_delimited
from textcnn.data.readers.folders import Source, is_litter, read_documents, without_documentation
from textcnn.data.readers.lines import is_fasttext, read_lines, starts_with_labels
from textcnn.data.readers.records import is_json, read_json
from textcnn.data.sheet import Sheet
from textcnn.data.streams import Stream, decoded, line_blocks, open_stream, peek, unpacked_blocks
from textcnn.errors import TextCNNError


def open_sheet(source: Source, request: Request) -> Sheet:
    if source.documents:
        return read_documents(source, request)
    is_file = source.path != "-" and Path(source.path).is_file()
    stream = open_stream(source.path, not is_file and not request.labelled, request.on_read, request.large_blocks)
    in_place = source.path if is_file and not stream.compression else None
    if stream.first.startswith(formats.ZIP_MAGIC) and not formats.named_format(stream.name):
        data = in_place or b"".join(stream.blocks)
        if (member := _only_member(data, stream.name)) is not None:
            sheet = _open(member, None, request)
            sheet.storage = replace(sheet.storage, extension="")
            return sheet
        if isinstance(data, bytes):
            stream = replace(stream, blocks=iter([data]))
    sheet = _open(stream, in_place, request)
    sheet.storage = replace(sheet.storage, compression=stream.compression)
    return sheet


def _open(stream: Stream, in_place: str | None, request: Request) -> Sheet:
    """`in_place` is the path of a file that holds the stream's bytes as they are."""
    name, first, encoding = stream.name, stream.first, request.options.encoding
    if first.startswith(formats.PARQUET_MAGIC):
        from textcnn.data.readers.parquet import read_parquet

        return read_parquet(in_place or b"".join(stream.blocks), name, request)
    unread = formats.named_format(name)
    if not unread and first.startswith((formats.ZIP_MAGIC, formats.OLE_MAGIC)):
        from textcnn.data.readers.workbooks import read_workbook

        return read_workbook(b"".join(stream.blocks), name, request)
    # One line from a pipe may well be a web page to label.
    if unread := unread or formats.binary_format(first) or (None if stream.live else formats.text_format(first)):
        raise TextCNNError(
            f"{name} is {unread}, which textcnn does not read. Convert it to CSV, Excel, JSON Lines or Parquet."
        )
    if formats.suffix(name) in formats.JSON or is_json(first):
        return read_json(stream, request)
    texts = decoded(stream.blocks, name, encoding, escape=request.on_bad_row is not None)
    head, lines = peek(line_blocks(texts, name), "")
    tabular = formats.suffix(name) in formats.DELIMITED
    if not head:
        sheet = Sheet(name, "plain", iter(()))
        sheet.storage = replace(sheet.storage, extension=".csv", header=(), byte_order_mark=False)
        return sheet
    if is_fasttext(head, tabular):
        sheet = read_lines(head, lines, "fasttext", name, request)
    elif dialect := find_dialect(head, tabular, request):
        sheet = read_delimited(lines, dialect, name, request)
    else:
        sheet = read_lines(head, lines, "label-text" if starts_with_labels(head, request) else "plain", name, request)
    is_plain_utf8 = not first.startswith(codecs.BOM_UTF8) and first.startswith(head[:10_000].encode(errors="replace"))
    sheet.storage = replace(sheet.storage, byte_order_mark=not is_plain_utf8)
    return sheet


def _only_member(data: str | bytes, name: str) -> Stream | None:
    """The one table in a zip archive, or None if the archive is a workbook."""

    def blocks(member: zipfile.ZipInfo) -> Iterator[bytes]:
        try:
            with archive, archive.open(member) as file:
                yield from unpacked_blocks(file, name, lambda: member.compress_size)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError) as error:
            raise TextCNNError(f"Cannot unpack {name}: {error}.") from error

    try:
        archive = zipfile.ZipFile(data if isinstance(data, str) else io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise TextCNNError(f"Cannot read {name} as a workbook or a zip archive: {error}.") from error
    if {"[Content_Types].xml", "mimetype", "xl/workbook.xml"} & set(archive.namelist()):
        archive.close()
        return None
    files = [
        each
        for each in archive.infolist()
        if not each.is_dir() and not any(map(is_litter, PurePath(each.filename).parts))
    ]
    members = without_documentation(files, lambda each: each.filename, name)
    if len(members) != 1:
        archive.close()
        holds = listing([member.filename for member in members]) or "no data"
        raise TextCNNError(f"{name} holds {holds}. A zip archive is read if it holds one table; unpack this one.")
    return Stream(f"{name}/{members[0].filename}", *peek(blocks(members[0]), b""))
