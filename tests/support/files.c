#include "tests/support/files.h"

#include "host/file/safetensors.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch_folder[PATH_MAX];
static pid_t scratch_owner;

static int delete_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

static void delete_scratch_folder(void) {
  if (getpid() == scratch_owner)
    (void)nftw(scratch_folder, delete_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch_folder(void) {
  const char *parent = getenv("TMPDIR");
  (void)snprintf(scratch_folder, sizeof scratch_folder, "%s/embq-test-XXXXXX",
                 parent ? parent : "/tmp");
  cr_assert(mkdtemp(scratch_folder) && chdir(scratch_folder) == 0);
  scratch_owner = getpid();
  cr_assert(atexit(delete_scratch_folder) == 0);
}

void write_file(const char *path, const void *data, int64_t bytes) {
  FILE *file = fopen(path, "wb");
  cr_assert(file && fwrite(data, 1, (size_t)bytes, file) == (size_t)bytes && fclose(file) == 0,
            "cannot write %s", path);
}

char *read_file(const char *path, int64_t *bytes) {
  embq_file file;
  OK(embq_file_open(&file, path));
  char *data = temporary(file.bytes + 1);
  OK(embq_file_read(&file, 0, data, file.bytes));
  if (bytes)
    *bytes = file.bytes;
  embq_file_close(&file);
  return data;
}

void edit_file(const char *path, const char *old, const char *replacement) {
  const char *text = read_file(path, NULL);
  const char *at = strstr(text, old);
  cr_assert(at, "%s lacks %s", path, old);
  const char *edited = text_of("%.*s%s%s", (int)(at - text), text, replacement, at + strlen(old));
  write_file(path, edited, (int64_t)strlen(edited));
}

void flip_bit(const char *path, int64_t bit) {
  const int file = open(path, O_RDWR);
  bit += bit < 0 ? 8 * lseek(file, 0, SEEK_END) : 0;
  uint8_t byte = 0;
  cr_assert(pread(file, &byte, 1, bit / 8) == 1, "cannot read %s", path);
  byte ^= (uint8_t)(1 << bit % 8);
  cr_assert(pwrite(file, &byte, 1, bit / 8) == 1 && close(file) == 0);
}

void drop_manifest_checksum(const char *checkpoint) {
  const char *path = text_of("%s/manifest.json", checkpoint);
  const char *line = strstr(read_file(path, NULL), "\"checksum\"");
  cr_assert(line);
  edit_file(path, text_of("%.*s", (int)strcspn(line, "\n"), line), "");
}

void place_simulated_gpu(int gpu, const char *numa_node, const char *cpus) {
  const char *folder = text_of("sys/bus/pci/devices/c0da:%02x:00.0/", gpu);
  for (const char *end = folder; (end = strchr(end, '/')); end++)
    (void)mkdir(text_of("%.*s", (int)(end - folder), folder), 0777);
  write_file(text_of("%snuma_node", folder), text_of("%s\n", numa_node),
             (int64_t)strlen(numa_node) + 1);
  write_file(text_of("%slocal_cpulist", folder), text_of("%s\n", cpus), (int64_t)strlen(cpus) + 1);
  setenv("EMBQ_SYSFS", "sys", 1);
}

bool exists(const char *path) {
  return access(path, F_OK) == 0;
}

char *listing(const char *pattern) {
  glob_t found = {0};
  char *paths = temporary(1);
  if (glob(pattern, 0, NULL, &found) == 0)
    for (size_t index = 0; index < found.gl_pathc; index++)
      paths = text_of("%s%s ", paths, found.gl_pathv[index]);
  globfree(&found);
  return paths;
}

char *data_file_of(const char *checkpoint) {
  char *paths = listing(text_of("%s/*.safetensors", checkpoint));
  const size_t length = strcspn(paths, " ");
  cr_assert(length + 1 == strlen(paths), "not one data file: %s", paths);
  paths[length] = '\0';
  return paths;
}

void write_raw_tensors(const char *path, const char *header, const void *data, int64_t bytes) {
  const int64_t length = (int64_t)strlen(header);
  char *whole = temporary(8 + length + bytes);
  memcpy(whole, &length, 8);
  for (int64_t at = 0; at < length; at++)
    whole[8 + at] = (char)(header[at] == '\'' ? '"' : header[at]);
  memcpy(whole + 8 + length, data, (size_t)bytes);
  write_file(path, whole, 8 + length + bytes);
}

void write_tensors(const char *path, const file_tensor *tensors) {
  int64_t total = 0;
  for (const file_tensor *tensor = tensors; tensor->name; tensor++)
    total += tensor->bytes;
  char *data = temporary(total);
  const char *entries = "";
  for (long long end = 0; tensors->name; end += tensors->bytes, tensors++) {
    entries = text_of("%s%s'%s':{'dtype':'%s','shape':[%s],'data_offsets':[%lld,%lld]}", entries,
                      *entries ? "," : "", tensors->name, tensors->dtype, tensors->shape, end,
                      end + tensors->bytes);
    memcpy(data + end, tensors->data, (size_t)tensors->bytes);
  }
  write_raw_tensors(path, text_of("{%s}", entries), data, total);
}

void *read_tensor(const char *path, const char *name, const char *dtype_and_shape) {
  embq_safetensors source;
  const embq_tensor *tensor;
  OK(embq_safetensors_open(&source, path));
  OK(embq_safetensors_find(&source, name, "", &tensor));
  cr_assert(tensor, "%s has no tensor %s", path, name);
  MENTIONS(embq_tensor_to_text(tensor).text, dtype_and_shape);
  void *data = temporary(tensor->bytes);
  OK(embq_safetensors_read_rows(&source, tensor, 0, tensor->rows, data));
  embq_safetensors_close(&source);
  return data;
}
