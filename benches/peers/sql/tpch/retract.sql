ALTER TABLE $name SET OPTIONS (path = '$path');
