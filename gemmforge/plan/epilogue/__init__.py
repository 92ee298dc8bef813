"""From the epilogue IR to what each thread computes, loads and stores for one subtile."""
