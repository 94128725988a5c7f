// The FUSE door, as `weir daemon` hands it to its runtime.
#pragma once

#include <weir/door.hpp>

namespace weir {

Result<std::unique_ptr<VfsDoor>> open_fuse_door(const VfsDoor::MountOptions& options, std::unique_ptr<DoorPort> port);

}  // namespace weir
