import { Button, Card, Group, Select, Table, TagsInput, TextInput } from "@mantine/core";
import { useSetState } from "@mantine/hooks";
import type { FormEvent, ReactNode } from "react";
import { api, messageOf, type Schemas } from "../../api/client";
import { useFormat } from "../../components/format";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { Secret } from "../admin/Secret";
import { toYaml } from "../rules/yaml";
import { useConfirm } from "../setup/editing/confirm";
import { Listing } from "../setup/editing/Listing";
import { useLabels } from "./fleet";

function NewEnrolment(): ReactNode {
  const [t, known] = [useT(), useLabels()];
  const [{ name, life, labels }, set] = useSetState({ name: "", life: "7d", labels: [] as string[] });
  const add = api.useMutation("post", "/api/v1/enrolments", { meta: { quiet: true } });
  const lives = [
    ...[7, 30, 90, 365].map((days) => ({ value: `${days}d`, label: t(`in ${days} days`, `${days} 天后`) })),
    { value: "never", label: t("never", "永不") },
  ];
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    add.mutate({ body: { name, expires_in: life === "never" ? null : life } }, { onSuccess: () => set({ name: "" }) });
  };
  return (
    <>
      <Card withBorder component="form" onSubmit={submit}>
        <Group gap="xs" align="flex-start">
          <TextInput
            label={t("What it is for", "用途")}
            required
            w={260}
            value={name}
            onChange={(event) => set({ name: event.currentTarget.value })}
            error={add.error && messageOf(add.error)}
          />
          <TagsInput
            label={t("Labels", "标签")}
            description={t("For the agent's file. They do not limit the token.", "写入采集端的文件，不限制令牌。")}
            inputWrapperOrder={["label", "input", "description"]}
            w={320}
            splitChars={[",", " "]}
            data={known.data?.map(({ label }) => label)}
            value={labels}
            onChange={(next) => set({ labels: next })}
          />
          <Select
            label={t("Expires", "过期")}
            w={140}
            data={lives}
            allowDeselect={false}
            value={life}
            onChange={(next) => set({ life: next ?? life })}
          />
          <Button type="submit" mt={25} loading={add.isPending}>
            {t("Make a token", "创建令牌")}
          </Button>
        </Group>
      </Card>
      {add.data?.secret && (
        <Secret
          label={t("The agent's file", "采集端的配置文件")}
          about={t(
            "Copy it now: the token is not shown again. Save it on the host, correct the address if the host knows this server by another, and start: millrace run -c FILE",
            "请立即复制，令牌之后不再显示。将其保存到主机上；如果主机用其他地址访问本服务器，请修改地址，然后运行：millrace run -c FILE",
          )}
          value={toYaml({ enrol: { server: window.location.origin, token: add.data.secret, labels } })}
          onClose={add.reset}
        />
      )}
    </>
  );
}

export function Enrolments(): ReactNode {
  const [t, format, confirm] = [useT(), useFormat(), useConfirm()];
  const query = api.useQuery("get", "/api/v1/enrolments", {});
  const revoke = api.useMutation("delete", "/api/v1/enrolments/{id}");
  const ask = ({ id, name }: Schemas["EnrolmentToken"]): void =>
    confirm({
      title: t(`Revoke ${name}?`, `吊销 ${name}？`),
      text: t(
        "No more agents can enrol with it. Those that have, stay.",
        "之后无法再用它注册，已注册的采集端不受影响。",
      ),
      verb: t("Revoke", "吊销"),
      onConfirm: () => revoke.mutate({ params: { path: { id } } }),
    });
  const heads = [t("For", "用途"), t("Made by", "创建者"), t("Made", "创建时间"), t("Expires", "过期"), ""];
  return (
    <>
      <NewEnrolment />
      <Loaded query={query}>
        {(tokens) =>
          tokens.length === 0 ? (
            <Empty
              title={t("No enrolment tokens", "没有注册令牌")}
              hint={t("Any number of agents can enrol with one.", "一个令牌可供任意数量的采集端注册。")}
            />
          ) : (
            <Listing heads={heads} items={tokens}>
              {(token) => (
                <Table.Tr key={token.id}>
                  <Table.Td fw={600}>{token.name}</Table.Td>
                  <Table.Td>{token.author}</Table.Td>
                  <Table.Td>{format.time(token.created)}</Table.Td>
                  <Table.Td>{token.expires ? format.time(token.expires) : t("never", "永不")}</Table.Td>
                  <Table.Td ta="right">
                    <Button size="compact-sm" variant="subtle" color="red" c="red" onClick={() => ask(token)}>
                      {t("Revoke", "吊销")}
                    </Button>
                  </Table.Td>
                </Table.Tr>
              )}
            </Listing>
          )
        }
      </Loaded>
    </>
  );
}
