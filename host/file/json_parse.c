/* When jansson 2.14 cannot grow its buffer for a token it goes on regardless: it drops characters,
 * reads past the buffer, or aborts. Its allocator belongs to the whole process and is not ours to
 * replace. So it is first fed a made-up member whose number is longer than any real token, and is
 * stopped inside that number if memory ran out. After that the buffer never grows. */
#include "host/file/json_parse.h"
#include "host/base/interrupt.h"

#include "host/base/error.h"
#include "host/base/sizes.h"

#include <errno.h>
#include <string.h>

/* Short enough for the first buffer, of 16 bytes. */
#define PADDING_KEY "\177embq"

typedef struct piece {
  const char *text; /* NULL for a run of zeros */
  int64_t bytes;
} piece;

enum { OPENING, KEY, ZEROS, COMMA, REST, PIECES };

typedef struct feeder {
  piece pieces[PIECES];
  int next;
  bool is_starved;
  bool is_interrupted;
} feeder;

static size_t feed(void *buffer, size_t capacity, void *context) {
  feeder *self = context;
  while (self->next < PIECES && self->pieces[self->next].bytes == 0)
    self->is_starved |= self->next++ == ZEROS && errno == ENOMEM;
  const int number = errno;
  self->is_interrupted = self->is_interrupted || embq_check_interrupt() != EMBQ_OK;
  errno = number;
  if (self->is_starved || self->is_interrupted || self->next == PIECES)
    return 0;
  piece *from = &self->pieces[self->next];
  const int64_t bytes = embq_min((int64_t)capacity, from->bytes);
  if (from->text) {
    memcpy(buffer, from->text, (size_t)bytes);
    from->text += bytes;
  } else {
    /* NOLINTNEXTLINE(bugprone-suspicious-memset-usage): these are a number's digits */
    memset(buffer, '0', (size_t)bytes);
  }
  from->bytes -= bytes;
  return (size_t)bytes;
}

/* No token is much longer than the longest stretch between quotes. The result lies midway between
 * two sizes of the buffer, which doubles, so that the number's end does not grow it. */
static int64_t count_zeros(const char *text, const char *end) {
  int64_t zeros = 48;
  for (const char *at = text, *start = text; at <= end; at++) {
    if (at < end && (*at != '"' || (at > text && at[-1] == '\\')))
      continue;
    while (zeros / 3 * 4 < at - start + 16)
      zeros *= 2;
    start = at;
  }
  return zeros;
}

static const char *skip_space(const char *at, const char *end) {
  while (at < end && (*at == ' ' || *at == '\t' || *at == '\n' || *at == '\r'))
    at++;
  return at;
}

static embq_status parse_padded(const char *text, const char *rest, const char *end, size_t flags,
                                json_t **object) {
  static const char key[] = "\"" PADDING_KEY "\":0.";
  const char *first = skip_space(rest, end);
  const int64_t zeros = count_zeros(text, end);
  feeder source = {.pieces = {[OPENING] = {text, rest - text},
                              [KEY] = {key, sizeof key - 1},
                              [ZEROS] = {NULL, zeros},
                              [COMMA] = {first < end && *first == '}' ? " " : ",", 1},
                              [REST] = {rest, end - rest}}};
  json_error_t error;
  errno = 0;
  *object = json_load_callback(feed, &source, flags | JSON_REJECT_DUPLICATES, &error);
  if (source.is_interrupted) {
    json_decref(*object);
    *object = NULL;
    return EMBQ_ERROR_CANCELLED;
  }
  if (*object) {
    (void)json_object_del(*object, PADDING_KEY);
    return EMBQ_OK;
  }
  if (source.is_starved || errno == ENOMEM)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while reading JSON");
  const enum json_error_code code = json_error_code(&error);
  const bool has_nul = code == json_error_null_character || code == json_error_null_byte_in_key;
  int padded_line = 1;
  for (const char *at = text; at < rest; at++)
    padded_line += *at == '\n';
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "bad JSON at line %d, column %d: %s", error.line,
                   error.column - (error.line == padded_line ? (int)(zeros + sizeof key) : 0),
                   has_nul ? "a name may not hold \\u0000" : error.text);
}

embq_status embq_json_parse_object(const char *text, int64_t bytes, size_t flags, json_t **object) {
  *object = NULL;
  const char *end = text + bytes;
  if (bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
    text += 3;
  const char *opening = skip_space(text, end);
  if (opening == end || *opening != '{')
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "bad JSON: it is %s",
                     opening == end ? "empty" : "not an object, which begins with '{'");
  const embq_status status = parse_padded(text, opening + 1, end, flags, object);
  /* glibc can leave ENOMEM in errno after it has found room another way. */
  return status == EMBQ_ERROR_MEMORY ? parse_padded(text, opening + 1, end, flags, object) : status;
}
