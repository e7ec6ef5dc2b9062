BinState[] bins       # in the cell file's order
string wait_message   # why the cell waits for a bin; empty while it does not
