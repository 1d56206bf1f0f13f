/* The embq command. */
#include "host/cli/program.h"

extern const cli_command cli_demo, cli_devices, cli_quantize, cli_prepack, cli_lookup, cli_export,
    cli_inspect, cli_verify, cli_reshard, cli_resize, cli_load, cli_plan, cli_eval, cli_serve;

int main(int argc, char **argv) {
  static const cli_command *const commands[] = {
      &cli_demo,   &cli_devices, &cli_quantize, &cli_prepack, &cli_lookup,
      &cli_serve,  &cli_export,  &cli_inspect,  &cli_verify,  &cli_reshard,
      &cli_resize, &cli_load,    &cli_plan,     &cli_eval,    NULL};
  const cli_program program = {
      "embq", "Quantizes embedding tables row by row, and serves pooled lookups from them",
      commands};
  return cli_main(&program, argc, argv);
}
