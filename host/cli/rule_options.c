#include "host/cli/rule_options.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/convert/conversion.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static embq_status read_rule(embq_rules *rules, const char *text, cli_rule_form form,
                             cli_rule_reader *read_value, int64_t fallback) {
  const char *equals = read_value ? strrchr(text, '=') : NULL;
  const bool is_all_value = !equals && read_value && form == CLI_VALUE_FIRST;
  EMBQ_TRY(embq_rules_add(rules, is_all_value ? NULL : text, fallback));
  embq_rule *rule = &rules->rules[rules->count - 1];
  if (!equals)
    return is_all_value ? read_value(text, &rule->value) : EMBQ_OK;
  rule->pattern[equals - text] = '\0';
  const embq_status status = read_value(equals + 1, &rule->value);
  if (status != EMBQ_OK && form == CLI_PATTERN_FIRST)
    embq_prefix_error("what follows the last '=' is a format, so a name with '=' needs one too");
  return status;
}

embq_status cli_rules_read(embq_rules *rules, cli_call *call, const char *option,
                           cli_rule_form form, cli_rule_reader *read_value, int64_t fallback) {
  *rules = (embq_rules){.label = option};
  for (const cli_setting *setting = call->settings; setting < call->settings + call->setting_count;
       setting++)
    if (strcmp(setting->option->name, option) == 0)
      EMBQ_TRY_AS(cli_misuse(call, read_rule(rules, setting->value, form, read_value, fallback)),
                  "%s %s", option, setting->value);
  return EMBQ_OK;
}

embq_status cli_get_all(const cli_call *call, const char *option, const char ***values,
                        int64_t *count) {
  *count = 0;
  EMBQ_TRY_ALLOC(*values, embq_alloc_array(call->setting_count, sizeof **values));
  for (const cli_setting *setting = call->settings; setting < call->settings + call->setting_count;
       setting++)
    if (strcmp(setting->option->name, option) == 0)
      (*values)[(*count)++] = setting->value;
  return EMBQ_OK;
}

static embq_status read_format(const char *text, int64_t *value) {
  embq_format format;
  EMBQ_TRY(embq_format_parse(text, &format));
  *value = format;
  return EMBQ_OK;
}

static embq_status add_mapping_rule(cli_convert_request *request, const char *text,
                                    embq_mapping_kind kind) {
  const char *equals = strrchr(text, '=');
  char *pattern;
  EMBQ_TRY_ALLOC(pattern, embq_copy_text(equals ? text : "*"));
  if (equals)
    pattern[equals - text] = '\0';
  request->mappings[request->options.mapping_count++] =
      (embq_mapping_rule){pattern, equals ? equals + 1 : text, kind};
  return EMBQ_OK;
}

static embq_status read_unknown(embq_convert_options *options, cli_call *call) {
  const char *text = cli_get(call, "--unknown");
  if (!text)
    return EMBQ_OK;
  options->unknown = strcasecmp(text, "error") == 0  ? EMBQ_UNKNOWN_ERROR
                     : strcasecmp(text, "skip") == 0 ? EMBQ_UNKNOWN_SKIP
                                                     : EMBQ_UNKNOWN_ROW;
  if (options->unknown == EMBQ_UNKNOWN_ROW &&
      (!embq_parse_int64(text, &options->unknown_row) || options->unknown_row < 0))
    return CLI_FAIL_USAGE(call, "--unknown cannot be '%s'; give error, skip or a row's number",
                          text);
  return EMBQ_OK;
}

static embq_status read_mappings(cli_convert_request *request, cli_call *call) {
  static const char *const kinds[] = {[EMBQ_MAPPING_NONE] = "none",
                                      [EMBQ_MAPPING_MODULO] = "modulo",
                                      [EMBQ_MAPPING_FLOOR_MODULO] = "floor_modulo",
                                      NULL};
  embq_convert_options *options = &request->options;
  int kind = EMBQ_MAPPING_NONE;
  EMBQ_TRY(cli_get_choice(call, "--mapping", kinds, &kind));
  options->mapping = (embq_mapping_kind)kind;
  options->drops_mappings = kind == EMBQ_MAPPING_NONE && cli_get(call, "--mapping");
  EMBQ_TRY_ALLOC(request->mappings,
                 embq_alloc_array(call->setting_count, sizeof *request->mappings));
  options->mappings = request->mappings;
  for (const cli_setting *setting = call->settings; setting < call->settings + call->setting_count;
       setting++) {
    const bool has_keys = strcmp(setting->option->name, "--keys") == 0;
    if (has_keys || strcmp(setting->option->name, "--remap") == 0)
      EMBQ_TRY(add_mapping_rule(request, setting->value,
                                has_keys ? EMBQ_MAPPING_KEYS : EMBQ_MAPPING_ARRAY));
  }
  return read_unknown(options, call);
}

embq_status cli_convert_request_read(cli_convert_request *request, cli_call *call) {
  embq_convert_options *options = &request->options;
  embq_rules *selection = &request->selection;
  EMBQ_TRY(cli_get_format(call, &options->format));
  EMBQ_TRY(
      cli_rules_read(selection, call, "--table", CLI_PATTERN_FIRST, read_format, EMBQ_NO_FORMAT));
  EMBQ_TRY_ALLOC(request->tables, embq_alloc_array(selection->count, sizeof *request->tables));
  for (int64_t index = 0; index < selection->count; index++)
    request->tables[index] =
        (embq_table_rule){selection->rules[index].pattern,
                          embq_format_name((embq_format)selection->rules[index].value)};
  EMBQ_TRY(cli_get_all(call, "--meta", &request->meta_patterns, &options->meta_count));
  EMBQ_TRY(read_mappings(request, call));
  EMBQ_TRY(cli_use_device(call, &options->device));
  request->watcher = cli_watcher(&request->progress);
  options->struct_size = sizeof *options;
  options->tables = request->tables;
  options->table_count = selection->count;
  options->meta_patterns = request->meta_patterns;
  options->flags = cli_get_save_flags(call) | (cli_get(call, "--delta") ? EMBQ_SAVE_DELTA : 0);
  options->progress = &request->watcher;
  EMBQ_TRY(cli_source_open(&request->opened, call));
  return cli_misuse(call,
                    embq_check_output_apart(cli_get(call, "--output"), request->opened.source));
}

void cli_convert_request_free(cli_convert_request *request) {
  cli_source_close(&request->opened);
  embq_rules_free(&request->selection);
  for (int64_t index = 0; index < request->options.mapping_count; index++)
    free((void *)request->mappings[index].pattern);
  free(request->mappings);
  free(request->formats);
  free(request->tables);
  free(request->meta_patterns);
}
