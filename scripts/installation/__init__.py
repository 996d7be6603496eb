# SPDX-License-Identifier: GPL-2.0
"""What scripts/install_test.py installs into and boots."""
