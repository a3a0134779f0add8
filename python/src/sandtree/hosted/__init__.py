"""Drivers for hosted sandboxes, run as `sandtree-driver SERVICE OP` or `python -m sandtree.hosted SERVICE OP`.

The interface is that program's contract, which docs/hosted.md gives. An SDK is imported only when its service is called.
"""
