"""docs/stable.md lists every public name, and nothing that it lists ever goes."""

import importlib
import inspect
import os
from pathlib import Path

MODULES = ["", ".errors", ".loop", ".deepagents", ".inspect_ai", ".openai_agents"]


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


def surface():
    for module in (importlib.import_module("sandtree" + name) for name in MODULES):
        own = (name for name, it in vars(module).items() if getattr(it, "__module__", "") == module.__name__)
        names = public(getattr(module, "__all__", own))
        yield module.__name__, names
        for name in names if module.__name__ in ("sandtree", "sandtree.loop") else []:
            it = getattr(module, name)
            ours = (
                [base for base in inspect.getmro(it) if base.__module__.startswith("sandtree")]
                if inspect.isclass(it)
                else []
            )
            if members := public({key for base in ours for key in [*vars(base), *inspect.get_annotations(base)]}):
                yield name, members


def test_the_page_lists_each_name():
    listed = Path(os.environ["SANDTREE_TEST_STABLE"]).read_text().split("```names\n")[1].split("```")[0]
    assert listed == "".join(f"{name}: {' '.join(members)}\n" for name, members in surface())
