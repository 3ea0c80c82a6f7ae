CREATE TABLE $name WITH (connector = 'file', path = '$path', envelope = '$envelope', retain = false);
