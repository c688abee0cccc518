"""The `selvedge` crate's interface, from rustdoc's pages.

Unlike its JSON, they come from stable Rust, and have the items re-exported from the inner crates.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bs4 import BeautifulSoup, Tag

from .tools import output_of

# The other features add no items.
FEATURES = ("--no-default-features", "--features", "tonic,futures-io")
STANDARD = re.compile(r"\w+ (?:std|core|alloc)::(\w+)::")
# Their items have namesakes, such as `Error` and `Result`.
QUALIFIED_MODULES = {"error", "fmt", "io", "task"}
# Rustdoc shows these, but no stable program can call their methods or rely on them as bounds.
UNPROMISED_TRAITS = re.compile(r"\b(Drop|Freeze|UnsafeUnpin|StructuralPartialEq|TrivialClone) for ")
IMPLEMENTATIONS = (
    ":is(#implementations-list, #trait-implementations-list, #synthetic-implementations-list) "
    "section.impl"
)


def _text(code: Tag | None) -> str:
    """On one line, and without parameters' names, which no caller depends on."""
    assert code is not None, "rustdoc's pages have changed shape"
    text = re.sub(r"#\[(?!non_exhaustive|repr).*?\]", "", " ".join(code.get_text().split()))
    text = text.replace("( ", "(").replace(", )", ")").removesuffix(",")
    text = re.sub(r"\s*(#\[.*?\])\s*", r" \1 ", text).strip()
    if re.match(r"(\w+ )*fn ", text):
        text = re.sub(r"(\(|, )(?!self)[a-z_]\w*: ", r"\1", text)
    return text.removeprefix("pub ")


def _read(path: Path) -> Tag:
    # Blanket implementations follow from the rest, and are most of a page.
    html = path.read_text().partition('<h2 id="blanket-implementations"')[0]
    page = BeautifulSoup(html, "html.parser")
    for link in page.select("a[title]:not(.associatedtype)"):
        standard = STANDARD.match(str(link["title"]))
        if standard and standard[1] in QUALIFIED_MODULES:
            link.insert(0, f"{standard[1]}::")
    for clause in page.select(".where"):
        clause.insert(0, " ")
    for tooltip in page.select(".tooltip"):
        tooltip.decompose()
    return page


def _declaration(page: Tag) -> Iterator[str]:
    # A constant's value follows its spelling, in a comment.
    whole = re.sub(r"= [^=]*; // ", "= ", _text(page.select_one(".item-decl")))
    head = re.match(r"(#\[.*?\] )*(pub )?(struct|enum) [^{(;]*", whole)
    can_grow = whole.startswith("#[non_exhaustive]") or "/* private fields */" in whole
    if not (head and can_grow):
        # A new field, variant or required item would break a program, so all are one promise.
        yield whole
        return
    yield re.sub(r"#\[non_exhaustive\] (pub )?", "", head[0]).strip() + " { .. }"
    yield from (f"field {_text(field)}" for field in page.select(".structfield > code"))
    for variant in page.select("section.variant"):
        yield from _variant(variant, whole, page)


def _variant(variant: Tag, declaration: str, page: Tag) -> Iterator[str]:
    name = str(variant["id"]).removeprefix("variant.")
    if re.search(rf"#\[non_exhaustive\] {name}\b", declaration):
        yield f"variant {_text(variant.select_one('.code-header'))} {{ .. }}"
        for field in page.select(f'[id^="variant.{name}.field."] > code'):
            yield f"variant {name} field {_text(field)}"
    else:
        fields = re.search(rf"\b{name}( {{.*?}})", declaration)
        yield f"variant {_text(variant.select_one('.code-header'))}{fields[1] if fields else ''}"


def _members(block: Tag, selector: str) -> list[str]:
    if block.parent is None or block.parent.name != "summary":
        return []
    items = block.parent.find_next_sibling(class_="impl-items")
    return [_text(it) for it in items.select(f"{selector} > .code-header")] if items else []


def _implementations(page: Tag) -> Iterator[str]:
    for block in page.select(f"{IMPLEMENTATIONS}, section.impl[id*='-for-']"):
        header = _text(block.select_one(".code-header"))
        if UNPROMISED_TRAITS.search(header) or re.search(r" !\w+ for ", header):
            continue
        if " for " not in header:
            bounds = "" if re.fullmatch(r"impl \w+", header) else f" in {header}"
            for member in _members(block, "section"):
                # Rustdoc spells `Self` out only for what another crate defines.
                yield re.sub(r"\bSelf\b", header.split()[-1], member) + bounds
            continue
        yield header
        members = _members(block, "section.associatedtype")
        # Only their methods tell tokio's traits from those of futures-io.
        if re.match(r"impl Async", header):
            members += _members(block, "section.method:has(> a.src[href*='src/selvedge/'])")
        yield from (f"{header}: {member}" for member in members)


def promises() -> Iterator[str]:
    output_of("cargo", "doc", "--quiet", "--no-deps", "--package", "selvedge", *FEATURES)
    folder = Path(os.environ["CARGO_TARGET_DIR"], "doc", "selvedge")
    for link in _read(folder / "all.html").select(".all-items a"):
        page = _read(folder / str(link["href"]))
        for line in (*_declaration(page), *_implementations(page)):
            yield f"{link.get_text()}: {line}"
