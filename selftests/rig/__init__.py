# SPDX-License-Identifier: GPL-2.0
"""What the selftests, the demo and the benchmark share. All of it runs as root in a guest."""
