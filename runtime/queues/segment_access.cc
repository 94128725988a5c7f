#include "runtime/queues/segment_access.hpp"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <set>

namespace weir {

void share_segment(const Segment& segment, const Allowed& allowed, bool is_writable) {
  const uint16_t rights = is_writable ? ACL_READ | ACL_WRITE : ACL_READ;
  const uint16_t others = allowed.everyone && !is_writable ? ACL_READ : 0;
  std::vector<uint32_t> words{POSIX_ACL_XATTR_VERSION};
  const auto add = [&](uint32_t tag, uint32_t permitted, uint32_t id = UINT32_MAX) {
    words.insert(words.end(), {tag | permitted << 16U, id});
  };
  // The kernel wants the entries in this order.
  add(ACL_USER_OBJ, ACL_READ | ACL_WRITE);
  for (const uint32_t user : std::set(allowed.users.begin(), allowed.users.end())) add(ACL_USER, rights, user);
  add(ACL_GROUP_OBJ, others);
  for (const uint32_t group : std::set(allowed.groups.begin(), allowed.groups.end())) add(ACL_GROUP, rights, group);
  if (!allowed.users.empty() || !allowed.groups.empty()) add(ACL_MASK, rights);
  add(ACL_OTHER, others);
  const size_t size = words.size() * sizeof(uint32_t);
  if (::fsetxattr(segment.descriptor(), "system.posix_acl_access", words.data(), size, 0) != 0) {
    ::fchmod(segment.descriptor(), others != 0 ? 0644 : 0600);
  }
}

}  // namespace weir
