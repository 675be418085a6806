"""What a release's user docs show keeps working: commands, keys, flags, JSON fields and names."""

import inspect
import json
import pkgutil
import re
import shlex

import yaml

import ragci
from ragci.cli.arguments import parse, section_keys
from ragci.config.compose import Composer
from ragci.config.layers import read_yaml
from ragci.config.packaged import CONF, SCHEMAS
from ragci.config.settings import Settings
from ragci.errors import InputError
from ragci.io.files import Root
from tests.promises import release
from tests.support import write

pytestmark = release.MARKS

BASE_CLASSES = ("judges.base.Judge", "llm.provider.Provider", "adapters.pipeline.Responder")
# An example may name a file or a variable that only its reader has.
OF_THE_READERS = re.compile(r"For your own, set config_dir|no folder at|variable '\w+' not found")
SIGNATURES = """
import inspect, json, ragci
names = {name: getattr(ragci, name) for name in ragci.__all__}
for method in ("run", "baseline", "gate", "accept") if "Project" in names else ():
    names[f"Project.{method}"] = getattr(ragci.Project, method)
print(json.dumps({name: [*inspect.signature(own).parameters] for name, own in names.items()}))
"""


def refusal(arguments, project):
    try:
        Composer(
            Root(), parse(arguments).check().overrides, sweeping=True, project=project
        ).checked()
    except InputError as error:
        return None if OF_THE_READERS.search(str(error)) else str(error)
    return None


def test_commands():
    lines = [
        line for block in release.blocks("sh") for line in block.replace("\\\n", "").split("\n")
    ]
    shown = {line for line in lines if line.startswith("ragci ")}
    assert len(shown) > 20
    refused = {}
    for line in shown:
        arguments = shlex.split(re.split(r" (?:\||&&|>) ", line)[0], comments=True)[1:]
        refused[line] = refusal(arguments, {})
    assert {line: why for line, why in refused.items() if why} == {}


def test_project_files():
    keys = {*Settings.__struct_fields__, "defaults"}
    shown = [block for block in release.blocks("yaml") if keys >= set(yaml.safe_load(block))]
    assert len(shown) > 3
    refused = {block: refusal([], read_yaml(write("shown.yaml", block))) for block in shown}
    assert {block: why for block, why in refused.items() if why} == {}


def test_keys():
    tables = (release.SOURCE / "docs/configuration.md").read_text("utf-8").partition("## Keys")[2]
    sections = ["", *(path.name for path in CONF.iterdir() if path.is_dir())]
    now = {k.name for name in sections for keys in section_keys(name).values() for k in keys}
    shown = set(re.findall(r"^\| `([\w.]+)` \|", tables, re.M))
    assert len(shown) > 100
    assert shown - now == set()


def test_the_flags_of_rag_ci():
    page = (release.SOURCE / "docs/from-rag-ci.md").read_text("utf-8")
    flags = set(re.findall(r"(?<=`)--[\w-]+", page)) - {"--help"}
    assert len(flags) > 20
    for flag in flags:
        assert parse(["gate", flag, "seed=1"]).check()
    for flag, keys in re.findall(r"^\| `(--[^`]+)` \| `([^`]+=[^`]+)` \|", page, re.M):
        assert parse(["run", *flag.split()]).overrides == keys.split()


def test_options_and_targets():
    for path in release.SOURCE.glob("conf/**/*.yaml"):
        assert (CONF / path.relative_to(release.SOURCE / "conf")).is_file()
        for target in re.findall(r"^_target_: (\S+)", path.read_text("utf-8"), re.M):
            assert pkgutil.resolve_name(target)


def test_python_names():
    for name, parameters in release.python(SIGNATURES).items():
        now = inspect.signature(pkgutil.resolve_name(f"ragci:{name}")).parameters
        assert list(now)[: len(parameters)] == parameters, name
    for name in BASE_CLASSES:
        assert pkgutil.resolve_name(f"ragci.{name}")
    assert ragci.contract.adapter is ragci.adapter


def fields(schema, root, path=(), within=()):
    """The path of each field that a JSON Schema describes, at any depth."""
    if (reference := schema.get("$ref")) and reference not in within:
        yield from fields(
            root["$defs"][reference.rpartition("/")[2]], root, path, (*within, reference)
        )
    for inner in (
        *schema.get("anyOf", ()),
        schema.get("items"),
        schema.get("additionalProperties"),
    ):
        if isinstance(inner, dict):
            yield from fields(inner, root, path, within)
    for name, inner in schema.get("properties", {}).items():
        yield (*path, name)
        yield from fields(inner, root, (*path, name), within)


def test_json_fields():
    """Those of each command's output that the docs name, along with the fields that hold them."""
    code = " ".join([*release.code_spans(), *release.blocks("python"), *release.blocks("json")])
    named, gone = set(re.findall(r"\w+", code)), {}
    for path in release.SOURCE.glob("schemas/output/*.json"):
        then, now = (json.loads(f.read_bytes()) for f in (path, SCHEMAS / "output" / path.name))
        missing = set(fields(then, then)) - set(fields(now, now))
        gone[path.name] = sorted(".".join(field) for field in missing if named >= set(field))
    assert {name: paths for name, paths in gone.items() if paths} == {}
