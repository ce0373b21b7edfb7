/* A registry that is not PyTorch's. */
void add_kernel(const char *name, void (*kernel)(void));
void run_kernel(const char *name);

static void outer(void) { run_kernel("mine::inner"); }
static void inner(void) { run_kernel("theirs::leaf"); }

void setup(void) {
  add_kernel("mine::outer", outer);
  add_kernel("mine::inner", inner);
}
