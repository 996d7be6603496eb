# SPDX-License-Identifier: GPL-2.0
"""The parts of the benchmarks. Documentation/performance.rst describes the method."""
