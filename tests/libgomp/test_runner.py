"""Unit tests of the runner. The directives here are made up for the purpose."""

import json
import tempfile
import unittest
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from runner import bundle, cli, directives, selectors, tcl
from runner.directives import Expectation
from runner.execute import PASS, judge


def parse(*lines, language="c", flags=("-O2",)):
    return directives.parse("\n".join(f"/* {{ {line} }} */" for line in lines), language, list(flags))


class Words(unittest.TestCase):
    def test_braces_nest_and_keep_escapes(self):
        self.assertEqual(tcl.split(r'a { b {c\n} } "d\te" f\ g'), ["a", r" b {c\n} ", "d\te", "f g"])

    def test_quotes_hide_braces(self):
        self.assertEqual(tcl.split(r'"" "{ \"x\""'), ["", '{ "x"'])

    def test_unbalanced_text_is_refused(self):
        for text in ("{ a", '"a'):
            with self.assertRaises(tcl.TclError):
                tcl.split(text)


class Patterns(unittest.TestCase):
    def test_matching(self):
        for pattern, matching, other in [
            ("a.*b", "a\n\nb", "b\na"),
            ("end$", "the end", "the end\n"),
            (r"\[[0-9a-f]+,\+8\]", "[1f,+8]", "[1g,+8]"),
            ("^[[:digit:][:upper:]]+$", "7A", "7a"),
            ("^[][]+$", "[]", "[x]"),
            ("^[$]$", "$", "x"),
            (r"\mcat\M", "a cat.", "concat"),
        ]:
            with self.subTest(pattern):
                self.assertTrue(tcl.regex(pattern).search(matching))
                self.assertFalse(tcl.regex(pattern).search(other))


class Selectors(unittest.TestCase):
    def test_values(self):
        for selector, value in [
            ("offload_device", True),
            (" ! offload_device ", False),
            ("offload_device_gcn || { lp64 && { ! ia32 } }", True),
            ("{ i?86-*-* x86_64-*-* } && openacc_host_selected", False),
            ("i?86-*-* x86_64-*-*", True),
            ("*-*-solaris2*", False),
            ("c", True),
            ("c++", False),
        ]:
            with self.subTest(selector):
                self.assertEqual(selectors.holds(selector, "c"), value)

    def test_nothing_is_guessed(self):
        for selector in ("quantum_device", "lp64 &&", ""):
            with self.assertRaises(selectors.SelectorError):
                selectors.holds(selector, "c")

    def test_target_and_xfail(self):
        self.assertEqual(selectors.clauses("target { ! lp64 } xfail arm-*-* *-*-linux*", "c"), (False, True))


class Directives(unittest.TestCase):
    def test_a_file_without_directives_runs(self):
        self.assertIsNone(parse().unsupported)

    def test_the_selected_action_holds(self):
        self.assertEqual(parse("dg-do link").unsupported, "dg-do link")
        self.assertTrue(parse("dg-do run { target offload_device_gcn }").unsupported)
        self.assertIsNone(parse("dg-do link { target ia32 }", "dg-do run { target lp64 }").unsupported)
        self.assertIsNone(parse("dg-do run { target lp64 }", "dg-do link { target ia32 }").unsupported)

    def test_options(self):
        recipe = parse('dg-options "-O1 -g"', "dg-additional-options -DX", 'dg-additional-options "-DY" { target c++ }')
        self.assertEqual(recipe.options, ["-O1", "-g", "-DX"])

    def test_skipping_by_flags(self):
        only_at_o2 = 'dg-skip-if "why" { *-*-* } { "*" } { "-O2" }'
        self.assertIsNone(parse(only_at_o2).unsupported)
        self.assertEqual(parse(only_at_o2, flags=["-O0"]).unsupported, "dg-skip-if why")
        self.assertIsNone(parse('dg-skip-if "" { *-*-* } { "-O2 -g" } { "" }').unsupported)
        self.assertTrue(parse('dg-skip-if "" { *-*-* } { "-O0" "-O2" } { "" }').unsupported)

    def test_output_patterns_join_in_order(self):
        recipe = parse(r'dg-output "one\\\[\n"', 'dg-output "no" { target ia32 }', r"dg-output {t\w+}")
        self.assertEqual(recipe.expectation.output_pattern, "one\\[\nt\\w+")

    def test_output_that_is_known_to_differ_is_not_checked(self):
        self.assertIsNone(parse('dg-output "a"', 'dg-output "b" { xfail *-*-* }').expectation.output_pattern)

    def test_expectations(self):
        recipe = parse('dg-shouldfail ""', 'dg-set-target-env-var A "1 2"', "dg-xfail-run-if x { ia32 }", "dg-timeout 7")
        self.assertEqual(recipe.expectation, Expectation({"A": "1 2"}, should_fail=True, timeout=7))

    def test_what_is_not_understood_is_named(self):
        self.assertIn("dg-novel", parse("dg-novel 1").unsupported)
        self.assertIn("warp_drive", parse("dg-require-effective-target warp_drive").unsupported)


class Verdicts(unittest.TestCase):
    def test_status_and_output_both_count(self):
        failing = Expectation(should_fail=True, output_pattern="bad size")
        self.assertEqual(judge(failing, 1, "libgomp: bad size\n"), PASS)
        self.assertEqual(judge(failing, 1, "libgomp: other\n"), "wrong output")
        self.assertEqual(judge(failing, 0, "bad size"), "status 0")
        self.assertEqual(judge(Expectation(), -6, ""), "signal 6")


class Comparison(unittest.TestCase):
    """Shell scripts stand in for the tests and for `offmap run`."""

    def compare(self, scripts, *options, plugin="$0", condition="true"):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "bin").mkdir()
        files = {bundle.program(folder, name): script for name, script in scripts.items()}
        files[folder / "offmap"] = (
            f'! {condition} || echo "launch {plugin}" >"$WITNESS_FILE"\n'
            'for program; do :; done; UNDER_OFFMAP=1 exec "$program"'
        )
        for path, script in files.items():
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)
        bundle.save(folder, [bundle.Entry(name, False, Expectation()) for name in scripts])
        arguments = ["run", f"--bundle={folder}", f"--offmap={folder}/offmap", f"--results={folder}", *options]
        with redirect_stdout(StringIO()):
            status = cli.run(cli.parser().parse_args(arguments))
        records = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
        return status, {record["name"]: record["kind"] for record in records}

    def test_differences_are_found(self):
        scripts = {"c.good": "true", "c.bad": "false", "c.worse": '[ -z "$UNDER_OFFMAP" ]', "c.better": '[ "$UNDER_OFFMAP" ]'}
        kinds = {"c.good": "passed", "c.bad": "both_fail", "c.worse": "only_stock_passes", "c.better": "only_offmap_passes"}
        self.assertEqual(self.compare(scripts, "--stock=always"), (1, kinds))
        self.assertEqual(self.compare(scripts, "good", "c.b*"), (0, {"c.good": "passed", "c.bad": "both_fail", "c.better": "passed"}))

    def test_a_hang_is_a_failure(self):
        hangs = {"c.hang": '[ -z "$UNDER_OFFMAP" ] || sleep 60'}
        self.assertEqual(self.compare(hangs, "--timeout=1", "--stock=never"), (1, {"c.hang": "failed"}))

    def test_the_budget_gives_no_verdict(self):
        self.assertEqual(self.compare({"c.long": "sleep 60"}, "--budget=0.2"), (1, {"c.long": "not_run"}))

    def test_falling_back_to_the_host_is_a_failure(self):
        self.assertEqual(self.compare({"c.good": "true"}, condition="false"), (1, {"c.good": "passed"}))

    def test_another_plugin_does_not_count(self):
        self.assertEqual(self.compare({"c.good": "true"}, plugin="/usr/lib/plugin.so"), (1, {"c.good": "passed"}))

    def test_the_default_configuration_must_reach_a_device(self):
        scripts = {f"c.test{number}": "true" for number in range(12)}
        self.assertEqual(self.compare(scripts)[0], 0)
        self.assertEqual(self.compare(scripts, condition='[ "$4" = --report ]')[0], 1)
