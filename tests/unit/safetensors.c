#include "host/file/safetensors.h"
#include "tests/support/files.h"

TestSuite(safetensors, .init = enter_scratch_folder);

#define W "'w':{'dtype':'F32','shape':[1,2],'data_offsets':[0,8]}"

static const float values[] = {1, 2, 3};

static embq_status try_file(void) {
  embq_safetensors source;
  const embq_status status = embq_safetensors_open(&source, "file");
  embq_safetensors_close(&source);
  return status;
}

static embq_status try_header(const char *header) {
  write_raw_tensors("file", header, values, sizeof values);
  return try_file();
}

Test(safetensors, headers_are_read_as_they_are_found) {
  const char *const headers[] = {
      "{" W "} ",
      "{" W ",'__metadata__':null}",
      "{'__metadata__':{'a':'b'}," W "}",
      "{'w':{'note':[1],'data_offsets':[0,8],'shape':[1,2],'dtype':'F32'}}",
      "{" W ",'\\u00e9':{'dtype':'F32','shape':[0,3],'data_offsets':[0,0]}}",
      "{'q':{'dtype':'F4','shape':[8],'data_offsets':[8,12]}," W "}"};
  for (int index = 0; index < EMBQ_COUNT_OF(headers); index++) {
    OK(try_header(headers[index]));
    SAME_BYTES(read_tensor("file", "w", "F32 [1, 2]"), values, 8);
  }
}

Test(safetensors, a_damaged_header_is_explained) {
  const char *const cases[][2] = {
      {"{" W, "bad JSON"},
      {"{" W "," W "}", "duplicate"},
      {"{'w':7}", "\"shape\" is missing"},
      {"{'w':{'dtype':'F32','shape':[-1],'data_offsets':[0,8]}}", "possible sizes"},
      {"{'w':{'dtype':'U8','shape':[1,4294967296,4294967296],'data_offsets':[0,0]}}",
       "possible sizes"},
      {"{'w':{'dtype':'F32','shape':[4611686018427387906],'data_offsets':[0,8]}}", "not the size"},
      {"{'w':{'dtype':'F32','shape':[3],'data_offsets':[0,8]}}", "not the size of F32 [3]"},
      {"{'w':{'dtype':'F32','shape':[2],'data_offsets':[8,0]}}", "a start and an end"},
      {"{'w':{'dtype':'F32','shape':[4],'data_offsets':[0,16]}}", "cut short"},
      {"{'w':{'dtype':3,'shape':[2],'data_offsets':[0,8]}}", "\"dtype\" is not a string"},
      {"{" W ",'v':{'dtype':'F32','shape':[2],'data_offsets':[4,12]}}", "'w' and 'v' overlap"}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++)
    FAILS(try_header(cases[index][0]), EMBQ_ERROR_FILE, "'file'", cases[index][1]);
}

Test(safetensors, a_file_cut_anywhere_is_refused) {
  write_raw_tensors("whole", "{" W "}", values, 8);
  int64_t bytes;
  const char *whole = read_file("whole", &bytes);
  for (int64_t kept = 0; kept < bytes; kept++) {
    write_file("file", whole, kept);
    FAILS(try_file(), EMBQ_ERROR_FILE, kept <= 8 ? "too few" : "cut short");
  }
}

Test(safetensors, other_kinds_of_file_are_named) {
  const char *const cases[][2] = {{"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
                                  {"PK\x03\x04 and so on", "unpack it"},
                                  {"\x93NUMPY and so on", "NumPy"},
                                  {"id,value\n1,2\n", "not a safetensors file"}};
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++) {
    write_file("file", cases[index][0], (int64_t)strlen(cases[index][0]));
    FAILS(try_file(), EMBQ_ERROR_FILE, cases[index][1]);
  }
}

Test(safetensors, a_caller_lists_the_tensors_and_reads_rows_of_floats) {
  enter_scratch_folder();
  WRITE_TENSORS("file", TENSOR("a", "BF16", "3,2", (uint16_t[]){0, 0, 0x3f80, 0x4000, 0x4040, 0}),
                TENSOR("b", "I32", "1", (int32_t[]){7}));
  embq_source *source;
  OK(embq_source_open(&source, "file"));
  embq_source_entry entry = {.struct_size = sizeof entry};
  OK(embq_source_get_entry(source, 0, &entry));
  cr_assert(embq_source_count(source) == 2 && strcmp(entry.name, "a") == 0 && entry.rank == 2 &&
            entry.rows == 3 && entry.columns == 2 && entry.has_floats);
  float floats_read[4];
  const embq_view rows = embq_matrix(floats_read, EMBQ_DTYPE_F32, 2, 2, embq_cpu());
  OK(embq_source_read(source, 0, 1, &rows));
  SAME_BYTES(floats_read, ((float[]){1, 2, 3, 0}), sizeof floats_read);
  REFUSED(embq_source_read(source, 0, 2, &rows), "'a'", "3 rows, and not 2 from row 2");
  REFUSED(embq_source_read(source, 1, 0, &rows), "'b'", "no vector or matrix of floats");
  REFUSED(embq_source_get_entry(source, 2, &entry), "there is no tensor 2");
  embq_source_free(source);
}
