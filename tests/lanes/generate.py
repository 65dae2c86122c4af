#!/usr/bin/env python3
"""Writes a program of random OpenMP loops, which prints one line of checksums for each loop.

Usage: generate.py SEED LOOPS FILE.c|FILE.cpp|FILE.f90

The program's argument, if it has one, is the number of the loop to start with.

Every value is a small whole number, so the output is the same in whatever order a conforming
implementation runs the iterations. Each loop runs at three sizes: a few iterations, fewer than a
GPU has lanes, and more. An iteration adds to its cell, so one that runs twice shows too.
"""
import random
import sys
from pathlib import Path
from typing import Any

# The text of a function, and the sizes to call it with.
Function = tuple[str, list[tuple[int, ...]]]

CELLS = 1 << 20
COMBINED = "teams distribute parallel for"
CONSTRUCTS = {
    COMBINED: 44, f"{COMBINED} simd": 26, "teams\ndistribute parallel for": 4, "teams distribute": 6,
    "teams distribute simd": 3, "teams loop": 5, "parallel for": 1, "nested": 10, "inner simd": 2,
}
SHAPES: dict[int, list[list[tuple[int, ...]]]] = {
    1: [[(0,), (1,), (31,), (33,), (257,)], [(1000,), (8449,), (40001,)], [(300007,), (700001,)]],
    2: [[(0, 3), (3, 0), (1, 1), (5, 7), (33, 1)], [(100, 91), (3, 4001), (2000, 5)], [(601, 613), (9, 70001)]],
    3: [[(2, 0, 2), (1, 1, 1), (3, 2, 5)], [(20, 21, 22), (500, 3, 3)], [(70, 71, 72), (4, 300, 333)]],
}

# Statements that add to `v`, given the iteration's number `at`.
C_WORK = [
    "v += in[at] + 2 * in[at + 1] - in[at + 2];",
    "v += rint(8 * pow(in[at] + 1, 1.37)) + rint(4 * sqrt(in[at + 1]));",
    "v += rint(9 * sin(in[at] * 1e9)) + rint(7 * cos(in[at])) + rint(exp(in[at] / 3));",
    "v += rint(5 * log(in[at] + 2)) + fmin(in[at], 3) + fmax(in[at + 1], 5) + fabs(in[at] - 4);",
    "v += rintf(6 * atan2f(in[at], 3)) + floor(in[at] / 2) + fmod(in[at], 3) + rintf(3 * tanhf(in[at] - 5));",
    "{ double w[5]; for (int q = 0; q < 5; q++) w[q] = in[at + q]; v += total(w, 1 + at % 5); }",
    "{ int w[24]; for (int q = 0; q < 24; q++) w[q] = at % 97 + q; v += w[at % 24] - w[(int)in[at]]; }",
    "for (int q = 0; q < 4; q++) scratch[q] = in[at + q]; v += scratch[at & 3];",
    "{ struct mixed s = {(signed char)(at % 200 - 100), (short)(at % 999 - 500), (float)(at % 9), at}; v += weigh(s); }",
    "{ volatile struct mixed s; s.c = at % 200 - 100; s.h = -(at % 999); s.f = at % 5; s.l = -at; v += s.c + s.h + s.f + s.l; }",
    "{ double low, high; split(at, &low, &high); v += low - 2 * high; }",
    "for (int q = 0; q < (int)in[at]; q++) { if (in[at + q] == 7) break; v += q; }",
    "switch (at % 7) { case 0: v += 3; break; case 1: v -= in[at]; break; case 2: case 5: v *= 2; break; case 3: v += 11; }",
    "v += table[at % 6] + bias;",
    "v += settings.f + settings.h * (at & 1) + few[at % 3];",
    "v += outer(at);",
    "if (at % 1000 == 17) flag = 1;",
    "if (in[at] < 0) { printf(\"%ld\\n\", at); __builtin_abort(); }",
    "\n#pragma omp atomic\ncounts[at % 16] += 1 + at % 3;",
    "\n#pragma omp atomic\nsums[at * 7 % 1024] -= in[at];",
    "tally(&sums[at % 1024], in[at]);",
    "{ double own = 1; tally(&own, in[at]); v += own; }",
]
CXX_WORK = [
    "v += std::max(in[at], in[at + 1]) + std::min<double>(in[at], 4);",
    "{ auto twice = [&](int by) { return 2 * in[at + by]; }; v += twice(0) - twice(3); }",
    "{ std::complex<double> z(in[at], 2); z += std::complex<double>(1, in[at + 1]); v += z.real() - z.imag(); }",
    "{ Vector<3> x(in + at); v += x.dot(x); }",
]
# Where GCC itself gives a simd loop's iterations to the lanes, its code for these can be wrong, so
# there would be nothing to compare with. Most have a variable whose address is taken.
NOT_IN_SIMD = ["atomic", "tally", "printf", "sin(", "switch", "std::", "outer(", "total(", "split(", "struct", "twice", "Vector"]
# These are refused, or are right only if the limits and the static schedule are kept.
C_ODD_WORK = [
    "v += omp_get_thread_num() < omp_get_num_threads();",
    "v += omp_get_team_num() < omp_get_num_teams();",
    "v += factorial(at % 5);",
    "{ double w[1 + at % 3]; w[at % 3] = in[at]; w[0] = 1; v += total(w, 1) + w[at % 3]; }",
    "{ int ticket;\n#pragma omp atomic capture\nticket = counts[0]++;\nv += ticket >= 0; }",
]
C_PRELUDE = """\
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
enum { CELLS = %d };
struct mixed { signed char c; short h; float f; long l; };
#pragma omp declare target
static const int table[6] = {3, 1, 4, 1, 5, 9};
static double bias = 2;
#define APART __attribute__((noinline, unused)) static
APART double total(const double *w, int n) { double s = 0; while (n--) s += w[n]; return s; }
APART double weigh(struct mixed s) { return s.c + 2 * s.h + s.f - s.l; }
APART void split(long at, double *low, double *high) { *low = at %% 10; *high = at / 10 %% 10; }
APART double outer(long at) { double w[3] = {1, 2, 3}; split(at, w + at %% 2, w + 2); return total(w, 3); }
APART long factorial(long n) { volatile long own = n; return n < 2 ? 1 : factorial(n - 1) * own; }
APART void tally(double *sum, double term) {
#pragma omp atomic
  *sum += term;
}
#pragma omp end declare target
static double in_[CELLS + 64], out_[CELLS + 64], sums_[1024];
static int counts_[16];
static unsigned long hash;
static void mix(double value) { hash = hash * 1000003 + (unsigned long)(long)value; }
static void finish(long cells) {
  cells += 40;
#pragma omp target update from(out_[0:cells], sums_, counts_)
  for (long at = 0; at < cells; at++) mix(out_[at]), out_[at] = 0;
  for (int at = 0; at < 1024; at++) mix(sums_[at]), mix(counts_[at %% 16]), sums_[at] = 0;
  memset(counts_, 0, sizeof counts_);
#pragma omp target update to(out_[0:cells], sums_, counts_)
}
#define ARGUMENTS const double *in, double *out, double *sums, int *counts, long n0, long n1, long n2, int two
#define RUN(loop, n0, n1, n2) loop(in_, out_, sums_, counts_, n0, n1, n2, 2), finish((long)n0 * n1 * n2)
""" % CELLS
CXX_PRELUDE = """\
#include <algorithm>
#include <complex>
template <int N> struct Vector {
  double x[N];
  explicit Vector(const double *from) { for (int q = 0; q < N; q++) x[q] = from[q]; }
  double dot(const Vector &other) const { double s = 0; for (int q = 0; q < N; q++) s += x[q] * other.x[q]; return s; }
};
"""
# The operator, the types, the initial value, and the statement for the variable R.
C_REDUCTIONS = [
    ("+", ["double", "double", "long", "int", "unsigned"], 5, "R += at % 5;"),
    ("+", ["float"], 1, "R += at % 3 == 0;"),
    ("-", ["double", "int"], 9, "R -= at % 3;"),
    ("*", ["double", "float", "int"], 3, "R *= at % 7 == 3 ? -1 : 1;"),
    ("min", ["double", "float", "int", "long"], 99, "if (at % 9973 * 31 % 1009 - at < R) R = at % 9973 * 31 % 1009 - at;"),
    ("max", ["double", "float", "int", "unsigned long"], 4, "R = R > at * 37 % 100003 ? R : at * 37 % 100003;"),
    ("&", ["int"], 0xFFFF, "R &= ~(1 << at % 11);"),
    ("|", ["unsigned", "long"], 1 << 20, "R |= 1 << at % 13;"),
    ("^", ["int", "long"], 77, "R ^= at * 7;"),
    ("&&", ["int"], 1, "R = R && at != 5000;"),
    ("||", ["int"], 0, "R = R || at == 5000;"),
]

FORTRAN_WORK = [
    "v = v + in(at) + 2 * in(at + 1) - in(at + 2)",
    "v = v + anint(8 * (in(at) + 1)**1.37d0) + anint(4 * sqrt(in(at + 1))) + in(at)**2",
    "v = v + anint(7 * cos(in(at))) + anint(exp(in(at) / 3)) + abs(in(at) - 4) + sign(2d0, in(at) - 3.5d0)",
    "v = v + min(in(at), 3d0) + max(in(at + 1), 5d0, in(at))",
    "w = in(at:at + 4)\nv = v + total(w, 1 + int(mod(at, 5_8)))",
    "w = in(at:at + 4)\nw(2:4) = w(1:3)\nv = v + sum(w) + maxval(w)",
    "call split(at, w(1), w(2))\nv = v + w(1) - 2 * w(2)",
    "do q = 1, int(in(at))\nif (in(at + q) == 7) exit\nv = v + q\nend do",
    "v = v + table(mod(at, 6_8) + 1) + grid(mod(at, 8_8) + 1, 2)",
    "if (mod(at, 1000_8) == 17) flag = 1",
    "!$omp atomic\ncounts(mod(at, 16_8)) = counts(mod(at, 16_8)) + 2",
]
FORTRAN_PRELUDE = """\
module loops
implicit none
integer, parameter :: cells = %d, table(6) = [3, 1, 4, 1, 5, 9]
integer(8) :: hash
contains
real(8) function total(w, n)
!$omp declare target
integer :: n
real(8) :: w(n)
total = sum(w)
end function
subroutine split(at, low, high)
!$omp declare target
integer(8) :: at
real(8) :: low, high
low = mod(at, 10_8)
high = mod(at / 10, 10_8)
end subroutine
subroutine mix(value)
real(8), value :: value
hash = modulo(hash * 1000003 + int(value, 8), 1000000000039_8)
end subroutine
subroutine finish(out, counts, n)
real(8) :: out(0:cells)
integer :: counts(0:15), n, at
!$omp target update from(out(0:n + 40), counts)
do at = 0, n + 40
call mix(out(at) + 1000 * counts(mod(at, 16)))
end do
out(0:n + 40) = 0
counts = 0
!$omp target update to(out(0:n + 40), counts)
end subroutine
""" % CELLS
FORTRAN_REDUCTIONS = [
    ("+", ["real(8)", "real(8)", "integer", "integer(8)"], 5, "R = R + mod(at, 5_8)"),
    ("*", ["real(8)", "integer"], 3, "if (mod(at, 7_8) == 3) R = -R"),
    ("min", ["real(8)"], 99, "R = min(R, real(mod(at * 31, 1009_8) - at, 8))"),
    ("max", ["real(4)"], 4, "R = max(R, real(mod(at * 37, 100003_8)))"),
    ("max", ["integer"], 4, "R = max(R, int(mod(at * 37, 100003_8)))"),
    (".or.", ["logical"], ".false.", "R = R .or. at == 5000"),
    ("ieor", ["integer(8)"], 77, "R = ieor(R, at * 7)"),
]


class Loop:
    """The choices that do not depend on the language."""

    def __init__(self, rng: random.Random, reductions: list[Any]) -> None:
        self.construct = rng.choices(list(CONSTRUCTS), list(CONSTRUCTS.values()))[0]
        self.is_split = self.construct in ("nested", "inner simd")
        self.depth = rng.choice([2, 3] if self.is_split else [1, 1, 2, 2, 3])
        self.collapse = 1 if self.is_split else rng.choice([self.depth] * 4 + [1])
        self.sizes = [rng.choice(sizes) + (1,) * (3 - self.depth) for sizes in SHAPES[self.depth]]
        self.steps: list[Any] = [rng.choice([1] * 8 + [2, 3, -1, -2, "two"]) for _ in range(self.depth)]
        self.starts = [rng.choice([0, 0, 1, 2, 7]) for _ in range(self.depth)]
        self.is_combined = "distribute parallel" in self.construct and "\n" not in self.construct
        self.is_nested = self.construct == "nested"
        can_reduce = self.construct != "inner simd" and "\n" not in self.construct
        count = rng.choice([0, 0, 0, 0, 1, 1, 1, 2, 4]) if can_reduce else 0
        self.reductions = [
            (f"r{n}", operator, rng.choice(types), start, statement.replace("R", f"r{n}"))
            for n, (operator, types, start, statement) in enumerate(rng.choices(reductions, k=count))
        ]
        self.has_last = self.is_combined and rng.random() < 0.12
        self.clauses = [f"reduction({operator}:{name})" for name, operator, *_ in self.reductions]
        # A row is an iteration of the outer loop, whose team has work before and after the inner one.
        self.has_row = self.is_nested and rng.random() < 0.6
        self.inner_clauses = self.clauses + [f"reduction({rng.choice(['+', 'max'])}:row)"] * self.has_row
        self.inner_clauses += ["collapse(2)"] * (self.depth == 3 and rng.random() < 0.5)
        self.inner_clauses += [rng.choice(["num_threads(3)", "num_threads(two * 50)", "schedule(static, 1)"] + [""] * 7)]
        self.clauses += [f"collapse({self.collapse})"] * (self.collapse > 1) + ["lastprivate(last)"] * self.has_last
        options = []
        if self.is_combined or self.is_nested or self.construct == "teams distribute":
            options += [(0.15, "num_teams", [1, 3, 130, 5000, "two"]), (0.2, "thread_limit", [1, 5, 36, 256, "two * 64"])]
            options += [(0.03, "dist_schedule", ["static", "static, 100"])]
        if self.is_combined:
            options += [(0.12, "num_threads", [1, 3, 64, "two * 50"]), (0.04, "if", ["parallel: n0 > 100"])]
            options += [(0.2, "schedule", ["static", "static", "static, 1", "static, 1", "static, 5", "auto"])]
        self.clauses += [f"{name}({rng.choice(values)})" for odds, name, values in options if rng.random() < odds]
        # A few teams would take seconds over the largest size when each thread is a warp.
        if any(clause in self.clauses for clause in ("num_teams(1)", "num_teams(3)", "num_teams(two)")):
            self.sizes.pop()
        if self.construct == "parallel for" or self.collapse < self.depth:
            self.sizes = self.sizes[:2]

    def directives(self, extra: list[str]) -> list[list[str]]:
        """The directive before each loop of the nest."""
        clauses = " ".join(self.clauses + extra)
        outer, inner = {
            "nested": ("teams distribute", " ".join(["parallel for", *self.inner_clauses])),
            "inner simd": (COMBINED, "simd"),
        }.get(self.construct, (self.construct, None))
        return [f"target {outer} {clauses}".split("\n"), [inner] if inner else [], []]

    def number(self, levels: int = 3) -> str:
        """The expression that numbers the iterations from zero. Loops below `levels` are at their first."""
        at = "0"
        for level, (start, step) in enumerate(zip(self.starts, self.steps)):
            count = f"(i{level} - {start}) / {str(step).lstrip('-')}" if level < levels else 0
            at = f"({at}) * n{level} + {count}"
        return at


def c_loop(rng: random.Random, name: str, is_cxx: bool) -> Function:
    if rng.random() < 0.04:
        return c_limited_loop(rng, name)
    loop = Loop(rng, C_REDUCTIONS)
    has_simd = "simd" in loop.construct or "loop" in loop.construct
    choices = C_WORK + CXX_WORK * is_cxx
    if has_simd:
        choices = [text for text in choices if not any(word in text for word in NOT_IN_SIMD)]
    statements = rng.sample(choices, rng.choice([1, 1, 2, 3]))
    if not has_simd and rng.random() < 0.06:
        statements.append(rng.choice(C_ODD_WORK[:2 if "parallel" in loop.construct else 0] + C_ODD_WORK[2:]))
    work = "\n".join(statements)
    is_private = "scratch" in work and not loop.is_split and "\n" not in loop.construct and rng.random() < 0.6
    text = f"static void {name}(ARGUMENTS) {{\nint flag = 0, few[3] = {{4, 0, two}};\nlong last = -1;\n"
    text += "struct mixed settings = {1, (short)two, 3, 4};\n" + "double scratch[4];\n" * is_private
    text += "".join(f"{kind} {variable} = {start};\n" for variable, _, kind, start, _ in loop.reductions)
    extra = ["private(scratch)"] * is_private
    if "\n" not in loop.construct:
        extra += ["map(tofrom: flag)"] + ["firstprivate(settings, few)"] * ("few" in work and rng.random() < 0.5)
    else:
        work = work.replace("flag = 1", "v += 1")
    kinds = [rng.choice(["int"] * 4 + ["long", "unsigned", "unsigned long"]) for _ in loop.steps]
    kinds = [kind.replace("unsigned long", "long").replace("unsigned", "int") if str(step).startswith("-") else kind
             for kind, step in zip(kinds, loop.steps)]
    is_declared_before = rng.random() < 0.2 and not loop.is_split and loop.collapse == loop.depth and "loop" not in loop.construct
    for level, kind in enumerate(kinds):
        start, stride = loop.starts[level], str(loop.steps[level]).lstrip("-")
        text += f"{kind} end{level} = {start} + n{level} * {stride};\n" + f"{kind} i{level};\n" * is_declared_before
    for level, directives in enumerate(loop.directives(extra)[:loop.depth]):
        index, start, step = f"i{level}", loop.starts[level], loop.steps[level]
        text += "".join(f"#pragma omp {directive}\n" for directive in directives)
        head = "for (" + f"{kinds[level]} " * (not is_declared_before) + index
        if str(step).startswith("-"):
            text += f"{head} = end{level} + {step}; {index} >= {start}; {index} -= {-step})\n"
        else:
            text += f"{head} = {start}; {index} < end{level}; {index}" + ("++)\n" if step == 1 else f" += {step})\n")
        if level == 0 and loop.has_row:
            text += f"{{\nlong first = {loop.number(1)};\ndouble row = in[first];\nout[first] += n1 * n2 ? 2 : 0;\n"
    text += f"{{\nlong at = {loop.number()};\ndouble v = 1;\n" + "double scratch[4];\n" * (not is_private) + work + "\n"
    text += "".join(f"{statement}\n" for *_, statement in loop.reductions)
    if loop.has_row:
        text += "row += v;\n" if "reduction(+:row)" in loop.inner_clauses else "row = fmax(row, v);\n"
    text += "last = 3 * at;\n" * loop.has_last + "out[at] += v;\n}\n"
    text += "if (n1 * n2) out[first + n1 * n2 - 1] += row + out[first];\n}\n" * loop.has_row + "mix(flag);\n"
    text += "".join(f"mix({variable});\n" for variable, *_ in loop.reductions)
    return text + "if (n0 * n1 * n2) mix(last);\n}\n", loop.sizes


def c_limited_loop(rng: random.Random, name: str) -> Function:
    """Each iteration needs the one before it in the same thread's chunk of a static schedule."""
    teams, threads = rng.choice([1, 2, 8]), rng.choice([1, 2])
    limit = rng.choice([f"num_threads({threads})", f"thread_limit({threads})", "if(parallel: two < 2)"])
    text = f"""static void {name}(ARGUMENTS) {{
long chunk = n0 / {teams * threads};
int is_first = 1;
#pragma omp target {COMBINED} num_teams({teams}) {limit} dist_schedule(static) schedule(static) firstprivate(is_first)
for (int at = 0; at < n0; at++) {{
out[at] = at % chunk ? out[at - 1] + in[at] : is_first || at % chunk == 0;
if (is_first && at % chunk) out[at] = -1;
is_first = 0;
}}
}}
"""
    return text, [(16, 1, 1), (1600, 1, 1), (16000, 1, 1)]


def c_program(rng: random.Random, loops: int, is_cxx: bool) -> str:
    text, main = CXX_PRELUDE * is_cxx + C_PRELUDE, ""
    for number in range(loops):
        function, sizes = c_loop(rng, f"loop{number}", is_cxx)
        text += function
        main += f"if (first <= {number}) {{\nhash = 0;\n" + "".join(f"RUN(loop{number}, {n0}, {n1}, {n2});\n" for n0, n1, n2 in sizes)
        main += f'printf("loop{number} %lu\\n", hash);\nfflush(stdout);\n}}\n'
    return text + f"""int main(int argc, char **argv) {{
int first = argc > 1 ? atoi(argv[1]) : 0;
for (long at = 0; at < CELLS + 64; at++) in_[at] = at * 7 % 11;
#pragma omp target enter data map(to: in_, out_, sums_, counts_)
{main}}}
"""


def fortran_loop(rng: random.Random, name: str) -> Function:
    loop = Loop(rng, FORTRAN_REDUCTIONS)
    has_simd = "simd" in loop.construct or "loop" in loop.construct
    if has_simd and loop.collapse > 1:
        # gfortran 12 crashes on some such nests with other steps.
        loop.steps = [step if step == -1 else 1 for step in loop.steps]
    work = [text for text in rng.sample(FORTRAN_WORK, rng.choice([1, 2, 3])) if not (has_simd and any(word in text for word in NOT_IN_SIMD))]
    shape, kind = rng.choice(["0:cells", "0:"]), rng.choice(["integer", "integer", "integer(8)"])
    text = f"""subroutine {name}(in, out, counts, grid, n0, n1, n2, two)
real(8) :: in({shape}), out({shape}), grid(:, :), v, w(5), row
integer :: counts(0:15), flag, q
integer, value :: n0, n1, n2, two
{kind} :: i0, i1, i2
integer(8) :: at, last, first
"""
    text += "".join(f"{kind} :: {variable}\n" for variable, _, kind, *_ in loop.reductions)
    text += "".join(f"{variable} = {start}\n" for variable, _, _, start, _ in loop.reductions) + "flag = 0\nlast = -1\n"
    private = "private(at, v, w, q, first, row" + "".join(f", i{level}" for level in range(loop.collapse, loop.depth)) + ")"
    directives = loop.directives([private])
    directives[0][0] += " map(tofrom: flag)"
    directives[1] = [f"{directive} private(at, v, w, q, i2)" for directive in directives[1]]
    for level in range(loop.depth):
        start, step = loop.starts[level], loop.steps[level]
        last = f"{start} + (n{level} - 1) * {str(step).lstrip('-')}"
        bounds = f"{last}, {start}" if str(step).startswith("-") else f"{start}, {last}"
        text += "".join(f"!$omp {directive.replace('parallel for', 'parallel do')}\n" for directive in directives[level])
        text += f"do i{level} = {bounds}, {step}\n"
        if level == 0 and loop.has_row:
            text += f"first = {loop.number(1)}\nrow = in(first)\nif (n1 * n2 > 0) out(first) = out(first) + 2\n"
    text += "\n".join([f"at = {loop.number()}", "v = 1", *work, *(statement for *_, statement in loop.reductions)])
    if loop.has_row:
        text += "\nrow = row + v" if "reduction(+:row)" in loop.inner_clauses else "\nrow = max(row, v)"
    text += "\nlast = 3 * at" * loop.has_last + "\nout(at) = out(at) + v\n" + "end do\n" * (loop.depth - 1)
    text += "at = first + n1 * n2 - 1\nif (at >= first) out(at) = out(at) + row + out(first)\n" * loop.has_row + "end do\n"
    text += "!$omp end target teams\n" * ("\n" in loop.construct) + "if (n0 * n1 * n2 == 0) last = 0\n"
    results = ["flag", "last", *(f"count([{name}])" if kind == "logical" else name for name, _, kind, *_ in loop.reductions)]
    return text + "".join(f"call mix(real({result}, 8))\n" for result in results) + "end subroutine\n", loop.sizes


def fortran_program(rng: random.Random, loops: int) -> str:
    text, main = FORTRAN_PRELUDE, ""
    for number in range(loops):
        subroutine, sizes = fortran_loop(rng, f"loop{number}")
        text += subroutine
        main += f"if (first <= {number}) then\nhash = 0\n"
        for n0, n1, n2 in sizes:
            main += f"call loop{number}(in, out, counts, grid, {n0}, {n1}, {n2}, 2)\n"
            main += f"call finish(out, counts, {n0 * n1 * n2})\n"
        main += f"print '(a, i0)', 'loop{number} ', hash\nflush(6)\nend if\n"
    return text + f"""end module
use loops
real(8), save :: in(0:cells), out(0:cells) = 0, grid(8, 2) = 3
integer, save :: counts(0:15) = 0, first = 0
character(9) :: argument
call get_command_argument(1, argument)
if (argument /= '') read (argument, *) first
do k = 0, cells
in(k) = mod(k * 7, 11)
end do
!$omp target enter data map(to: in, out, counts, grid)
{main}end
"""


def main() -> None:
    seed, loops, path = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    rng = random.Random(seed)
    is_fortran = path.suffix == ".f90"
    path.write_text(fortran_program(rng, loops) if is_fortran else c_program(rng, loops, path.suffix == ".cpp"))


if __name__ == "__main__":
    main()
