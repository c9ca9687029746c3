  $operands
  return $result($formula);
