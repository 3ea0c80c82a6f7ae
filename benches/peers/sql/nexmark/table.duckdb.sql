CREATE TABLE $name ($columns);
COPY $name FROM $path (HEADER false);
