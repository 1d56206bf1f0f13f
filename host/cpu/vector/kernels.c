/* An instruction set's table of kernels, with those that are quick to compile. */
#include "host/cpu/block_scan.h"
#include "host/cpu/key_search.h"
#include "host/cpu/vector/decode.h"
#include "host/cpu/vector/dot.h"
#include "host/cpu/vector/row_list.h"

const embq_cpu_kernels OF_SET(kernels) = {.name = SET_NAME,
                                          .quantize = OF_SET(quantize),
                                          .quantize_mse = OF_SET(quantize_mse),
                                          .quantize_trellis = OF_SET(quantize_trellis),
                                          .row_range = OF_SET(row_range),
                                          .decode_row = decode_row,
                                          .list_rows = list_rows,
                                          .pool = OF_SET(pool),
                                          .rows_ahead = OF_SET(rows_ahead),
                                          .end_streaming = end_streaming,
                                          .hash = hash_bytes,
                                          .are_plainly_valid = are_plainly_valid,
                                          .dot_rows = dot_rows,
                                          .find_homes = find_homes,
                                          .search_buckets = search_buckets,
                                          .propose_rows = OF_SET(propose_rows),
                                          .store_rows = OF_SET(store_rows)};
