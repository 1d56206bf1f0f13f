/* Which copy of NCCL embq loads, and what it says of one that is too old or missing. */
#include "tests/cudasim/cudasim.h"
#include "tests/cudasim/stand_ins.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

#include <dlfcn.h>
#include <stdlib.h>

#define nccl cudasim_nccl_functions

TestSuite(nccl_library, .init = use_gpu);

static int give_old_version(int *version) {
  *version = 22105;
  return EMBQ_NCCL_SUCCESS;
}

static void attach(const char *path, const cudasim_nccl *functions) {
  void *symbol = dlsym(dlopen(path, RTLD_NOW | RTLD_NOLOAD), "cudasim_attach");
  __typeof__(&cudasim_attach) call;
  memcpy(&call, &symbol, sizeof call);
  call(functions);
}

/* The program's copy is as old as PyTorch 2.5's. */
static void *make_programs_communicator(void) {
  static cudasim_nccl old;
  old = nccl;
  old.ncclGetVersion = give_old_version;
  attach("libnccl.so.2", &old);
  embq_nccl_id id;
  void *comm;
  embq_nccl_config config = {sizeof config, EMBQ_NCCL_CONFIG_MAGIC, EMBQ_NCCL_CONFIG_VERSION,
                             .blocking = 1};
  cr_assert(nccl.ncclGetUniqueId(&id) == 0 &&
            nccl.ncclCommInitRankConfig(&comm, 1, id, 0, &config) == 0);
  return comm;
}

Test(nccl_library, an_old_copy_is_refused_with_the_remedy_but_its_communicator_is_adopted) {
  embq_communicator *adopted;
  OK(embq_communicator_adopt_nccl(&adopted, make_programs_communicator(), NULL));
  embq_communicator_free(adopted);
  FAILS(embq_nccl_make_id(&(embq_nccl_id){""}), EMBQ_ERROR_DEVICE, "2.21", "PyTorch", "pip install",
        "EMBQ_NCCL=");
}

static void name_a_second_copy(void) {
  enter_scratch_folder();
  Dl_info first;
  cr_assert(dladdr(dlsym(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), "ncclSend"), &first));
  int64_t bytes;
  const char *library = read_file(first.dli_fname, &bytes);
  write_file("newer.so", library, bytes);
  setenv("EMBQ_NCCL", "./newer.so", 1);
}

Test(nccl_library, a_second_copy_loads_beside_a_linked_one_unless_malloc_is_replaced) {
  void *theirs = make_programs_communicator();
  cr_assert(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL));
  name_a_second_copy();
  embq_nccl_id id;
#ifdef __SANITIZE_ADDRESS__
  FAILS(embq_nccl_make_id(&id), EMBQ_ERROR_DEVICE, "replaces malloc", "LD_PRELOAD");
  (void)theirs;
#else
  embq_communicator *made;
  OK(embq_communicator_adopt_nccl(&made, theirs, NULL)); /* it loads both, and calls the first */
  embq_communicator_free(made);
  attach("./newer.so", &nccl);
  OK(embq_nccl_make_id(&id));
#endif
}

Test(nccl_library, a_second_copy_makes_communicators_and_leaves_the_programs_to_the_first) {
  void *theirs = make_programs_communicator();
  name_a_second_copy();
  /* Until it is attached, any call into the second copy crashes. */
  embq_communicator *made;
  OK(embq_communicator_adopt_nccl(&made, theirs, NULL));
  embq_communicator_free(made);
  attach("./newer.so", &nccl);
  embq_nccl_id id;
  OK(embq_nccl_make_id(&id));
  OK(embq_communicator_create_nccl(&made, &id, 0, 1, target, NULL));
  embq_communicator_free(made);
}

Test(nccl_library, a_missing_library_is_named_with_its_remedy) {
  setenv("EMBQ_NCCL", "/nonexistent/libnccl.so.2", 1);
  setenv("EMBQ_CUBLAS", "libm.so.6", 1);
  FAILS(embq_nccl_make_id(&(embq_nccl_id){""}), EMBQ_ERROR_DEVICE, "cannot load NCCL",
        "/nonexistent", "EMBQ_NCCL");
  embq_interaction *interaction;
  FAILS(embq_interaction_create(
            &interaction, 1, 1,
            &(embq_interaction_options){sizeof(embq_interaction_options), .device = target}),
        EMBQ_ERROR_DEVICE, "cuBLAS is too old", "cublasCreate_v2");
}
