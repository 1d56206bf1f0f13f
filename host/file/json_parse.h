/* jansson's parser, made safe for when memory runs out. */
#ifndef EMBQ_FILE_JSON_PARSE_H
#define EMBQ_FILE_JSON_PARSE_H

#include "embq/status.h"

#include <jansson.h>
#include <stdint.h>

/* Parses a text that is within the limits of json_limits.h, and may have a byte-order mark. */
embq_status embq_json_parse_object(const char *text, int64_t bytes, size_t flags, json_t **object);

#endif
