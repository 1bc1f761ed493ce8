"""Runs in each Python process of a test node. Ray would find the node's address by a route to a public DNS server."""

import os
import sys
from importlib.machinery import PathFinder


class RayAddressPatcher:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = PathFinder.find_spec(name, path)
        execute_module = spec.loader.exec_module

        def execute_and_patch(module):
            execute_module(module)
            module.node_ip_address_from_perspective = lambda address=None: os.environ["NODE_ADDRESS"]

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, RayAddressPatcher)
# Without the libraries of `ray[default]`, a node's agents start several times sooner.
sys.modules.update(dict.fromkeys(["aiohttp_cors", "opencensus"]))
