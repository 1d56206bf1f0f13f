#include "host/cli/rule_options.h"

#include "host/base/memory.h"
#include "host/convert/conversion.h"

#include <stdlib.h>
#include <string.h>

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
  EMBQ_TRY(cli_use_device(call, &options->device));
  request->watcher = cli_watcher(&request->progress);
  options->struct_size = sizeof *options;
  options->tables = request->tables;
  options->table_count = selection->count;
  options->meta_patterns = request->meta_patterns;
  options->flags = cli_get_save_flags(call);
  options->progress = &request->watcher;
  EMBQ_TRY(cli_source_open(&request->opened, call));
  return cli_misuse(call,
                    embq_check_output_apart(cli_get(call, "--output"), request->opened.source));
}

void cli_convert_request_free(cli_convert_request *request) {
  cli_source_close(&request->opened);
  embq_rules_free(&request->selection);
  free(request->tables);
  free(request->meta_patterns);
}
