/* Judging and plotting made-up results. */
#include "tests/perf/results.h"

#define HOSTILE "<script>&\\\"|`*\\u001b[2J%s%n\\uffff"

TestSuite(compare, .init = enter_scratch_folder);

static void write_one(const char *path, const char *facts, double median, double step) {
  write_results(path, facts, WORDS(case_of("only", median, step)));
}

static void expect_in_order(const char *text, const char *const *parts) {
  for (; *parts; parts++) {
    cr_assert(strstr(text, *parts), "no '%s' in the rest:\n%s", *parts, text);
    text = strstr(text, *parts);
  }
}

Test(compare, a_regression_is_both_significant_and_past_the_threshold) {
  const struct {
    double median;
    double step;
    const char *options;
    int code;
    const char *words;
  } cases[] = {{1150, 2, "", 1, "+15.0%  <0.001  REGRESSION"},
               {1000, 2, "", 0, "No regression past 5%"},
               {1040, 2, "", 0, "+4.0%  <0.001  ok"},
               {1040, 2, "--threshold 2.5%", 1, "slower by over 2.5%"},
               {1150, 2, "--threshold 20", 0, "ok"},
               {1150, 140, "", 0, "Noise can explain"},
               {1150, 140, "--strict", 2, "too noisy"},
               {1040, 140, "--strict", 0, "No regression past 5%"},
               {1150, 2, "--strict", 1, "REGRESSION"},
               {800, 2, "", 0, "-20.0%  <0.001  faster"}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++) {
    write_one("base", "", 1000, cases[index].step);
    write_one("new", "", cases[index].median, cases[index].step);
    MENTIONS(perf(cases[index].code, text_of("compare base new %s", cases[index].options)).output,
             cases[index].words);
  }
}

Test(compare, a_few_outliers_neither_make_nor_hide_one) {
  write_one("base", "", 1000, 2);
  write_one("new", "", 1000, 2);
  edit_file("new", "1000,1002", "90000,80000");
  perf(0, "compare base new");
  write_one("new", "", 1150, 2);
  edit_file("base", "1000,1002", "90000,80000");
  perf(1, "compare base new");
}

Test(compare, the_more_cases_there_are_the_more_evidence_one_needs) {
  const char *base[32] = {0};
  const char *next[32] = {0};
  for (int count = 1; count < 32; count++) {
    base[count - 1] = case_of(text_of("case%d", count), 1000, 20);
    next[count - 1] = case_of(text_of("case%d", count), count == 1 ? 1090 : 1000, 20);
    write_results("base", "", base);
    write_results("new", "", next);
    if (count == 1 || count == 31)
      perf(count == 1, "compare base new");
  }
}

static void write_mixed_results(void) {
  write_results("base", "'commit':'c0ffee','host':'one',",
                WORDS(case_of("gained", 1000, 1), case_of("slow", 1000, 1),
                      case_of("same", 1000, 1), case_of(HOSTILE, 2e6, 1000),
                      case_of("dropped", 1000, 1)));
  write_results("new", "'commit':'<b>','host':'two',",
                WORDS(case_of("added", 5, 0), case_of("same", 1000, 1), case_of("slow", 1100, 1),
                      case_of(HOSTILE, 3e6, 1000), case_of("gained", 500, 1)));
}

Test(compare, every_format_puts_the_worst_first_and_keeps_names_as_text) {
  write_mixed_results();
  const char *text = perf(1, "compare base new").output;
  expect_in_order(text,
                  WORDS("c0ffee", "dropped", "MISSING", "<script>&\"|`*\\x1b[2J%s%n\\xef\\xbf\\xbf",
                        "2.00 ms +-0.2%", "3.00 ms", "+50.0%", "slow ", "same", "gained", "added",
                        "The host was one, and is now two", "3 regressions"));
  expect_in_order(perf(1, "compare base new --as markdown").output,
                  WORDS("\\<b\\>", "|---|", "| dropped |", "**MISSING**",
                        "| \\<script\\>\\&\"\\|\\`\\*\\\\x1b\\[2J", "**REGRESSION**", "| added |"));
  text = perf(1, "compare base new --as junit").output;
  expect_in_order(text,
                  WORDS("tests=\"6\" failures=\"3\" errors=\"0\"", "name=\"dropped\"", "<failure",
                        "&#60;script&#62;&#38;&#34;", "time=\"0.003000000\"", "</testsuites>"));
  write_file("junit.xml", text, (int64_t)strlen(text));
  const char *parse =
      "import xml.etree.ElementTree as t; print(len(t.parse('junit.xml').findall('.//failure')))";
  write_file("parse.py", parse, (int64_t)strlen(parse));
  MENTIONS(run_program(0, "python3 parse.py").output, "3");
}

Test(compare, a_missing_case_is_a_regression_and_a_new_one_is_not) {
  write_one("one", "", 1000, 1);
  write_results("two", "", WORDS(case_of("only", 1000, 1), case_of("more", 1000, 1)));
  write_results("none", "", (const char *const[]){NULL});
  perf(0, "compare one two");
  perf(1, "compare two one");
  perf(1, "compare one none");
  MENTIONS(perf(2, "compare none one").errors, "no cases");
}

Test(compare, what_cannot_be_judged_is_neither_a_pass_nor_a_regression) {
  const char *const files[][3] = {
      {"'hardware':'B200',", NULL, "hardware differs"},
      {"'threads':2,", NULL, "threads"},
      {"'ranks':[{},{}],", NULL, "ranks"},
      {"'version':2,", NULL, "format version 2"},
      {"'format':'embq-plan',", NULL, "not a result"},
      {",", NULL, "new"},
      {"", "{'samples_ns':[1]}", "\"name\" is missing"},
      {"", "{'name':'only'}", "no samples"},
      {"", "{'name':'only','samples_ns':[1,'2']}", "sample 1 is not a time"},
      {"", "{'name':'only','samples_ns':[-1]}", "sample 0 is not a time"},
      {"", "{'name':'a','samples_ns':[1]},{'name':'a','samples_ns':[1]}", "'a'"}};
  write_one("base", "", 1000, 1);
  for (int index = 0; index < EMBQ_COUNT_OF(files); index++) {
    write_results("new", files[index][0],
                  WORDS(files[index][1] ? files[index][1] : case_of("only", 9000, 1)));
    MENTIONS(perf(2, "compare base new").errors, files[index][2]);
  }
  MENTIONS(perf(2, "compare base absent").errors, "absent");
  write_results("new", "", WORDS("{'name':'only','samples_ns':[9000]}"));
  MENTIONS(perf(2, "compare base new").output, "too few samples", "No verdict");
}

static char *limited_case(const char *name, double median, double limit, const char *extra) {
  return text_of("{'name':'%s',%s'samples_ns':%s,'limit':{'name':'copy','samples_ns':%s}}", name,
                 extra, samples_of(median, 1), samples_of(limit, 1));
}

/* Case `a` and its limit, and two others that follow the machine. */
static void write_drifted(const char *path, double median, double limit, double machine) {
  write_results(path, "",
                WORDS(limited_case("a", median, limit, ""), limited_case("b", 1e3, machine, ""),
                      limited_case("c", 1e3, machine, "")));
}

Test(compare, a_slowdown_counts_only_past_the_machines_drift) {
  const struct {
    double median;
    double limit;
    double machine;
    int code;
    const char *words;
  } cases[] = {
      {1150, 1000, 1000, 1, "REGRESSION"},   {1150, 1030, 1020, 1, "REGRESSION"},
      {1150, 900, 1000, 1, "REGRESSION"},    {1150, 1150, 1000, 2, "by up to +15.0%"},
      {1150, 1000, 1150, 2, "no verdict"},   {1150, 1060, 1060, 2, "No verdict: in 1 case "},
      {2000, 1150, 1150, 1, "REGRESSION"},   {1000, 1200, 1200, 0, "No regression"},
      {1000, 850, 1000, 0, "No regression"}, {1000, 850, 850, 2, "by up to -15.0%"}};
  write_drifted("base", 1000, 1000, 1000);
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++) {
    write_drifted("new", cases[index].median, cases[index].limit, cases[index].machine);
    MENTIONS(perf(cases[index].code, "compare base new").output, cases[index].words);
  }
  MENTIONS(perf(2, "compare base new --as junit").output, "failures=\"0\" errors=\"3\"",
           "<error message=\"no verdict");
  perf(0, "report base new -o page");
  MENTIONS(read_file("page", NULL), "<tr class=\"unsure\">", "no verdict", "machine drifted");
}

Test(compare, a_faster_machine_is_not_a_faster_build) {
  write_results("base", "", WORDS(limited_case("a", 1000, 1000, "")));
  write_results("new", "", WORDS(limited_case("a", 800, 800, "")));
  MENTIONS(perf(0, "compare base new").output, "-20.0%  <0.001  ok");
}

Test(compare, a_limit_that_reads_other_bytes_says_nothing_of_the_machine) {
  write_results("base", "", WORDS(limited_case("a", 1000, 1000, "'limit_bytes':68,")));
  write_results("wider", "", WORDS(limited_case("a", 1400, 1500, "'limit_bytes':132,")));
  write_results("same", "", WORDS(limited_case("a", 1400, 1500, "'limit_bytes':68,")));
  write_results("older", "", WORDS(limited_case("a", 1400, 1500, "")));
  MENTIONS(perf(1, "compare base wider").output, "the limit reads other bytes");
  perf(2, "compare base same");
  perf(2, "compare base older");
}

Test(compare, builds_that_took_turns_met_the_same_machine) {
  write_results("base", "'alternation':7,", WORDS(limited_case("a", 1000, 1000, "")));
  write_results("new", "'alternation':7,", WORDS(limited_case("a", 1400, 1400, "")));
  write_results("later", "'alternation':8,", WORDS(limited_case("a", 1400, 1400, "")));
  perf(1, "compare base new");
  perf(2, "compare base later");
}

static void write_ranks(const char *path, double third, double step, const char *extra) {
  write_results(
      path, "'ranks':[{'host':'n1'},{'host':'n1'},{'host':'n2','device':'cuda:0'},{'host':'n2'}],",
      WORDS(text_of("{'name':'a',%s'samples_ns':%s,'rank_samples_ns':[%s,%s,%s,%s]}", extra,
                    samples_of(1400, 1), samples_of(1000, step), samples_of(1010, step),
                    samples_of(third, step), samples_of(990, step))));
}

Test(compare, a_straggler_is_named_with_its_host) {
  write_ranks("even", 1050, 1, "");
  write_ranks("noisy", 1200, 130, "");
  write_ranks("waiting", 1400, 1, "'sharded':true,");
  write_ranks("uneven", 1400, 1, "");
  cr_assert(!strstr(perf(0, "compare even noisy").output, "Straggler"));
  cr_assert(!strstr(perf(0, "compare even waiting").output, "Straggler"));
  MENTIONS(perf(0, "compare even uneven").output,
           "Straggler in the new run: rank 2 on host n2 (cuda:0)",
           "1 of 1 cases, by up to 40% in a");
  perf(0, "report uneven -o page");
  MENTIONS(read_file("page", NULL), "rank 2 on host n2");
}

Test(compare, the_report_plots_the_series_and_fetches_nothing) {
  write_mixed_results();
  write_results("<first>", "", WORDS(case_of("retired", 10, 1), case_of("slow", 900, 1)));
  perf(0, "report <first> base new -o page");
  const char *page = read_file("page", NULL);
  expect_in_order(page, WORDS("3 regressions", "dropped", "&#60;script&#62;", "<svg", "+50.0%",
                              "slow", "run 1: 900 ns", "run 2: 1.00 us", "run 3: 1.10 us",
                              "retired", "gone", "&#60;first&#62;", "&#60;b&#62;"));
  for (const char *const *text = WORDS("<script", "<b>", "\033", "http:", "https:", "src=", "nan");
       *text; text++)
    cr_assert(!strstr(page, *text), "%s", *text);
  /* Plots that cannot shrink push the verdicts out of a narrow window. */
  MENTIONS(page, ".plot svg { height: auto; max-width: 100% }", "<td class=\"plot\"><svg",
           "viewBox=");
  MENTIONS(perf(2, "report base new -o new").errors, "would replace");
  write_one("other", "'hardware':'B200',", 1, 0);
  MENTIONS(perf(1, "report other base new -o page").errors, "hardware differs");
}
