"""C text for the IR: plain loops that a C compiler can vectorise, over the headers in runtime/."""
