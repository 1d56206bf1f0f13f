#include "host/cli/python_reader.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/source/source.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The current folder leaves the path, so that no file beside the source is imported. */
static const char program[] =
    "import sys\n"
    "sys.path[:] = filter(None, sys.path)\n"
    "try:\n"
    "    from embq._sources.serving import main\n"
    "except ImportError as error:\n"
    "    import os, struct\n"
    "    text = os.fsencode(f\"'{sys.executable}', which EMBQ_PYTHON names, cannot import embq: "
    "\"\n"
    "                       f\"{error}; run its `pip install .` in embq's source folder\")\n"
    "    os.write(0, struct.pack('q', -len(text)) + text)\n"
    "else:\n"
    "    main()\n";

/* The socket is its standard input. Ctrl-C is for the command to act on, which then ends it. */
static int spawn(pid_t *process, int socket, char *const *arguments) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  (void)posix_spawn_file_actions_init(&actions);
  (void)posix_spawnattr_init(&attributes);
  (void)posix_spawnattr_setsigmask(&attributes, &blocked);
  (void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  int error = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  if (error == 0)
    error = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  if (error == 0)
    error = posix_spawnp(process, *arguments, &actions, &attributes, arguments, environ);
  (void)posix_spawn_file_actions_destroy(&actions);
  (void)posix_spawnattr_destroy(&attributes);
  return error;
}

static embq_status start(cli_python_reader *reader, const char *python, const char *path,
                         const char *kind) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return EMBQ_FAIL_ERRNO("cannot make a socket for Python");
  const char *arguments[] = {python, "-c", program, path, kind, NULL};
  const int error = spawn(&reader->process, ends[1], (char *const *)arguments);
  (void)close(ends[1]);
  reader->socket = ends[0];
  if (error == 0)
    return EMBQ_OK;
  (void)close(ends[0]);
  reader->process = 0;
  errno = error;
  return EMBQ_FAIL_ERRNO("cannot run '%s', which EMBQ_PYTHON names", python);
}

static embq_status receive(const cli_python_reader *reader, void *data, int64_t bytes) {
  enum { POLL_MS = 50 };
  for (int64_t done = 0; done < bytes;) {
    EMBQ_TRY(embq_check_interrupt());
    if (poll(&(struct pollfd){reader->socket, POLLIN, 0}, 1, POLL_MS) < 1)
      continue;
    const ssize_t got = read(reader->socket, (char *)data + done, (size_t)(bytes - done));
    if (got < 1)
      return EMBQ_FAIL(EMBQ_ERROR_IO, "the Python process that was reading the source has ended");
    done += got;
  }
  return EMBQ_OK;
}

/* A reply begins with its length, which is negative if it is an error's text. */
static embq_status receive_length(const cli_python_reader *reader, int64_t *bytes) {
  EMBQ_TRY(receive(reader, bytes, sizeof *bytes));
  if (*bytes >= 0)
    return EMBQ_OK;
  char text[4 * EMBQ_MESSAGE_BYTES] = "";
  EMBQ_TRY(receive(reader, text, embq_min(-*bytes, sizeof text - 1)));
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "%s", text);
}

static embq_status fetch(const cli_python_reader *reader, const int64_t request[3], void *data) {
  (void)send(reader->socket, request, 3 * sizeof *request, MSG_NOSIGNAL); /* the reply tells */
  const embq_tensor *tensor = &reader->source->tensors[request[0]];
  int64_t bytes;
  EMBQ_TRY(receive_length(reader, &bytes));
  if (bytes != request[2] * tensor->columns * tensor->element_bytes)
    return EMBQ_FAIL(EMBQ_ERROR_IO, "Python sent rows of another size");
  return receive(reader, data, bytes);
}

static const char *read_rows(void *context, int64_t index, int64_t first_row, int64_t rows,
                             void *data) {
  cli_python_reader *reader = context;
  if (fetch(reader, (int64_t[]){index, first_row, rows}, data) == EMBQ_OK)
    return NULL;
  reader->failure = embq_save_error();
  return reader->failure.text;
}

typedef struct listing {
  json_t *document;
  embq_source_tensor *tensors;
  const char **warnings;
} listing;

static embq_status list_texts(const json_t *array, const char ***texts) {
  EMBQ_TRY_ALLOC(*texts, embq_alloc_array(embq_json_length(array), sizeof **texts));
  for (int64_t index = 0; index < embq_json_length(array); index++)
    (*texts)[index] = json_string_value(embq_json_at(array, index));
  return EMBQ_OK;
}

static embq_status describe(embq_source_tensor *tensor, const json_t *entry) {
  const json_t *shape = json_object_get(entry, "shape");
  const json_t *aliases = json_object_get(entry, "aliases");
  const char *format = json_string_value(json_object_get(entry, "format"));
  *tensor = (embq_source_tensor){sizeof *tensor,
                                 json_string_value(json_object_get(entry, "name")),
                                 .alias_count = embq_json_length(aliases),
                                 .dtype = json_string_value(json_object_get(entry, "dtype")),
                                 .rank = embq_json_length(shape),
                                 .is_meta = json_is_true(json_object_get(entry, "is_meta")),
                                 .is_quantized = format};
  int64_t *extents;
  EMBQ_TRY_ALLOC(tensor->shape, extents = embq_alloc_array(tensor->rank, sizeof *extents));
  for (int64_t axis = 0; axis < tensor->rank; axis++)
    extents[axis] = json_integer_value(embq_json_at(shape, axis));
  EMBQ_TRY(list_texts(aliases, (const char ***)&tensor->aliases));
  return format ? embq_format_parse(format, &tensor->format) : EMBQ_OK;
}

static embq_status receive_listing(const cli_python_reader *reader, json_t **document) {
  int64_t bytes;
  EMBQ_TRY(receive_length(reader, &bytes));
  EMBQ_TRY(embq_json_check_size(bytes));
  char *text;
  EMBQ_TRY_ALLOC(text, embq_alloc_array(bytes + 1, 1));
  embq_status status = receive(reader, text, bytes);
  if (status == EMBQ_OK)
    status = embq_json_parse(text, bytes, document);
  free(text);
  return status;
}

static embq_status make_source(embq_source **source, cli_python_reader *reader, const char *path,
                               listing *list) {
  EMBQ_TRY(receive_listing(reader, &list->document));
  const json_t *tensors = json_object_get(list->document, "tensors");
  const json_t *warnings = json_object_get(list->document, "warnings");
  const int64_t count = embq_json_length(tensors);
  EMBQ_TRY_ALLOC(list->tensors, embq_alloc_array(count, sizeof *list->tensors));
  for (int64_t index = 0; index < count; index++)
    EMBQ_TRY(describe(&list->tensors[index], embq_json_at(tensors, index)));
  EMBQ_TRY(list_texts(warnings, &list->warnings));
  const embq_source_reader callbacks = {
      sizeof callbacks, reader, path, read_rows, list->warnings, embq_json_length(warnings)};
  EMBQ_TRY(embq_source_create(source, list->tensors, count, &callbacks));
  reader->source = *source;
  return EMBQ_OK;
}

embq_status cli_python_source(embq_source **source, cli_python_reader *reader, const char *python,
                              const char *path, const char *kind) {
  EMBQ_TRY(start(reader, python, path, kind));
  listing list = {0};
  const embq_status status = make_source(source, reader, path, &list);
  const int64_t count = embq_json_length(json_object_get(list.document, "tensors"));
  for (int64_t index = 0; list.tensors && index < count; index++) {
    free((void *)list.tensors[index].shape);
    free((void *)list.tensors[index].aliases);
  }
  free(list.tensors);
  free(list.warnings);
  json_decref(list.document);
  return status;
}

void cli_python_reader_stop(cli_python_reader *reader) {
  if (reader->process == 0)
    return;
  (void)kill(reader->process, SIGKILL); /* it has only read, and may be busy for long */
  (void)waitpid(reader->process, NULL, 0);
  (void)close(reader->socket);
  reader->process = 0;
}
