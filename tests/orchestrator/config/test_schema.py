"""`lacuna schema` accepts the files that Lacuna Sweep accepts, and catches typing errors."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from lacuna.common.yaml_files import parse_yaml
from tests.support.commands import ROOT, lacuna

FILES = [*ROOT.glob("examples/**/*.yaml"), *ROOT.glob("testbeds/recipes/*.yaml")]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]


@pytest.fixture(scope="module")
def validators():
    schemas = {kind: json.loads(lacuna("schema", kind).stdout) for kind in ("sweep", "recipe")}
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    return {kind: Draft202012Validator(schema) for kind, schema in schemas.items()}


def read(text):
    """Read YAML as an editor does, for which 1e-4 is a number."""
    return parse_yaml(re.sub(r"(?<![\w.])(\d+)e-", r"\1.0e-", text), "the example")


def test_every_example_is_valid(validators):
    texts = [file.read_text() for file in FILES]
    texts += [b for page in PAGES for b in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    kinds = []
    for data in map(read, texts):
        if "methods" in data or "inject" in data:
            kinds.append("sweep" if "methods" in data else "recipe")
            validators[kinds[-1]].validate(data)
    assert kinds.count("sweep") > 20 and kinds.count("recipe") > 5


@pytest.mark.parametrize(
    ("keys", "valid"),
    [
        ("{seeds: 3, search: {kind: random, samples: 2, early_stop: true}, require: }", True),
        ("{methods: {use: mine.py:Mine, params: {anything: 1}, localizer: contrast}}", True),
        ("{testbeds: {use: tiny, ranks: auto, auto: true}}", True),
        ("{seed: 3}", False),
        ("{keep_weights: some}", False),
        ("{methods: [{use: simnpo, params: {betta: 1}}]}", False),
        ("{methods: [{use: simnpo, params: {lr: {gird: [1]}}}]}", False),
        ("{scorers: [{use: relearn, params: {steps: 0}}]}", False),
    ],
)
def test_shorthands_pass_and_mistakes_do_not(validators, keys, valid):
    assert (
        validators["sweep"].is_valid({"testbeds": "tiny", "methods": "npo"} | read(keys)) == valid
    )


def test_an_editor_is_offered_names_and_descriptions(validators):
    schema = validators["sweep"].schema
    assert '"simnpo"' in json.dumps(schema["properties"]["methods"])
    assert '"contrast"' in json.dumps(schema["$defs"]["MethodUse"]["properties"]["localizer"])
    for kind in validators.values():
        assert all("description" in key for key in kind.schema["properties"].values())
