/* getopt_long is not used because it accepts abbreviations, which a later option could break. */
#include "host/base/memory.h"
#include "host/cli/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool spells(const char *word, size_t length, const char *name) {
  return name && strlen(name) == length && strncmp(word, name, length) == 0;
}

/* Reads the option at words[*at], and moves *at to the last word that belongs to it. */
static embq_status parse_option(const cli_command *command, int count, char **words, int *at,
                                cli_call *call) {
  const char *word = words[*at];
  const size_t length = strcspn(word, "=");
  const cli_option *option = command->options;
  while (option->name && !spells(word, length, option->name) &&
         !spells(word, length, option->short_name))
    option++;
  if (!option->name)
    return EMBQ_FAIL_ARGUMENT("%s has no option '%.*s'", command->name, (int)length, word);
  if (!option->repeats && cli_get(call, option->name))
    return EMBQ_FAIL_ARGUMENT("%s is given twice", option->name);
  const char *value = word[length] ? word + length + 1 : NULL;
  if (!option->value && value)
    return EMBQ_FAIL_ARGUMENT("%s takes no value", option->name);
  if (option->value && !value && *at + 1 < count && strncmp(words[*at + 1], "--", 2) != 0)
    value = words[++*at];
  if (option->value && (!value || !*value))
    return EMBQ_FAIL_ARGUMENT("%s needs a value: %s", option->name, option->value);
  call->settings[call->setting_count++] = (cli_setting){option, value ? value : ""};
  return EMBQ_OK;
}

static bool asks_for_help(int count, char **words) {
  for (int at = 0; at < count && strcmp(words[at], "--") != 0; at++)
    if (strcmp(words[at], "--help") == 0 || strcmp(words[at], "-h") == 0)
      return true;
  return false;
}

static const char *usual_name(const cli_option *option) {
  return option->short_name ? option->short_name : option->name;
}

embq_status cli_parse(const cli_command *command, int count, char **words, cli_call *call) {
  *call = (cli_call){.wants_help = asks_for_help(count, words)};
  if (call->wants_help)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(call->settings, embq_alloc_array(count, sizeof *call->settings));
  EMBQ_TRY_ALLOC(call->operands, embq_alloc_array(count, sizeof *call->operands));
  const int further = command->further_operands;
  bool options_ended = false;
  for (int at = 0; at < count; at++) {
    if (!options_ended && strcmp(words[at], "--") == 0)
      options_ended = true;
    else if (!options_ended && words[at][0] == '-' && words[at][1])
      EMBQ_TRY(parse_option(command, count, words, &at, call));
    else if (command->operand && (further == CLI_ANY_NUMBER || call->operand_count <= further))
      call->operands[call->operand_count++] = words[at];
    else
      return EMBQ_FAIL_ARGUMENT("unexpected argument '%s'", words[at]);
  }
  call->operand = call->operand_count ? *call->operands : NULL;
  if (command->operand && (!call->operand || call->operand_count <= further))
    return EMBQ_FAIL_ARGUMENT("%s needs %s", command->name, command->operand);
  for (const cli_option *option = command->options; option->name; option++)
    if (option->required && !cli_get(call, option->name))
      return EMBQ_FAIL_ARGUMENT("%s needs %s %s", command->name, usual_name(option), option->value);
  return EMBQ_OK;
}

void cli_call_free(cli_call *call) {
  free(call->settings);
  free(call->operands);
}

void cli_print_help(const char *program, const cli_command *command) {
  printf("Usage: %s %s", program, command->name);
  if (command->operand)
    printf(" %s", command->operand);
  for (const cli_option *option = command->options; option->name; option++)
    if (option->required)
      printf(" %s %s", usual_name(option), option->value);
  printf(" [OPTION]...\n\n%s.\n\n%s\n\nOptions:\n", command->summary, command->details);
  for (const cli_option *option = command->options; option->name; option++) {
    char spelling[64];
    (void)snprintf(spelling, sizeof spelling, "%s%s%s %s",
                   option->short_name ? option->short_name : "", option->short_name ? ", " : "",
                   option->name, option->value ? option->value : "");
    printf("  %-23s %s", spelling, option->help);
    for (embq_format format = 0; option->lists_formats && embq_format_name(format); format++)
      printf("%s %s", format ? "," : "", embq_format_name(format));
    printf("\n");
  }
  printf("  %-23s %s\n", "-h, --help", "show this help");
}
