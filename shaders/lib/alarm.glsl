// Tell the host of bad data. Invocations may race here: any one offender will do.
void raise_alarm(int offender) {
  store_alarm(along(0, 0), 1);
  store_alarm(along(0, 1), offender);
}
