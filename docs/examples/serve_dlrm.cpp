// Serves the package that export_dlrm.py writes, with no Python. It links only libtorch and
// libembq_torch.
//
// Usage: serve_dlrm PACKAGE.pt2 [ID]
// It prints the scores of one batch. ID replaces the batch's first id, so that a bad one can be
// tried.
#include <embq/torch.h>

#include <ATen/ATen.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>
#include <string>

namespace {

constexpr int64_t KEYS = 3, ROWS = 1000, DENSE_FEATURES = 4, SAMPLES = 5;

std::vector<at::Tensor> make_batch(at::Device device) {
  const at::Tensor lengths = at::arange(KEYS * SAMPLES) % 3;
  const at::Tensor ids = at::arange(lengths.sum().item<int64_t>()) * 37 % ROWS;
  const at::Tensor dense = at::linspace(0, 1, SAMPLES * DENSE_FEATURES).view({SAMPLES, -1});
  return {dense.to(device), ids.to(device), lengths.to(device)};
}

void require(embq_status status) {
  if (status != EMBQ_OK)
    throw std::runtime_error(embq_torch_last_error());
}

void serve(const char *package, const char *first_id) {
  require(embq_torch_is_registered());
  torch::inductor::AOTIModelPackageLoader model(package);
  std::vector<at::Tensor> batch =
      make_batch(at::Device(model.get_metadata().at("AOTI_DEVICE_KEY")));
  if (first_id)
    batch[1][0] = static_cast<int64_t>(std::stoll(first_id));
  // On the CPU a bad id throws here. A GPU has only queued the work, so the check reports it.
  const at::Tensor scores = model.run(batch).at(0);
  require(embq_torch_check(nullptr, 0, nullptr, nullptr));
  for (const at::Tensor &score : scores.cpu().flatten().unbind())
    std::printf("%.9g\n", score.item<double>());
}

} // namespace

int main(int count, char **words) {
  if (count < 2 || count > 3) {
    std::fputs("usage: serve_dlrm PACKAGE.pt2 [ID]\n", stderr);
    return 2;
  }
  try {
    serve(words[1], words[2]);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "serve_dlrm: %s\n", error.what());
    return 1;
  }
  return 0;
}
