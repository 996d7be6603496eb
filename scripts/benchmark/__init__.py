# SPDX-License-Identifier: GPL-2.0
"""The parts of scripts/bench.py. Documentation/performance.rst describes the method."""
