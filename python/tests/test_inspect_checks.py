"""Inspect's checks of a sandbox provider, unchanged, on Debian with several users."""

import pytest
from inspect_ai.util._sandbox.self_check import *

from sandtree.inspect_ai import SandtreeConfig, SandtreeEnvironment


@pytest.fixture
async def sandbox_env(debian):
    config = SandtreeConfig(image=debian, policy={"user": "nobody"})
    environments = await SandtreeEnvironment.sample_init("checks", config, {})
    # Without it, the checks that look for leftover processes could not fail.
    assert (await environments["default"].exec(["ps", "aux"])).success
    yield environments["default"]
    await SandtreeEnvironment.sample_cleanup("checks", config, environments, False)
