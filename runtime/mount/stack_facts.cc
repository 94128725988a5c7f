#include "runtime/mount/stack_facts.hpp"

#include "runtime/engine/engine.hpp"
#include "runtime/mount/mounted_stack.hpp"

namespace weir {

StackFacts facts_of(const MountedStack& stack) {
  const Geometry device = stack.engine() ? stack.engine()->geometry() : Geometry{};
  return {.id = std::to_string(uint64_t(stack.id())),
          .mount = stack.plan().mount.text(),
          .is_queued = stack.engine() != nullptr,
          .reads_thread = stack.plan().reads_thread,
          .holds_files = stack.plan().holds_files,
          .size = device.size.count,
          .alignment = device.alignment.count,
          .largest_request = device.largest_request.count,
          .device_queues = device.queues};
}

}  // namespace weir
