/* Only Shardkit's names, so that a static Gloo stays hidden. */
{
  global: *8shardkit*;
  local: *;
};
