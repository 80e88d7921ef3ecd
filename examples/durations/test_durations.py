"""One of these fails on purpose. ../durations.patch is the fix that `make demo` applies."""

import unittest

from durations import describe, parse


class DurationsTest(unittest.TestCase):
    def test_one_unit(self):
        self.assertEqual(parse("90s"), 90)

    def test_units_add_up(self):
        self.assertEqual(parse("1h30m"), 5400)

    def test_nonsense_is_refused(self):
        self.assertRaises(ValueError, parse, "soon")

    def test_describe(self):
        self.assertEqual(describe(90061), "1d1h1m1s")
